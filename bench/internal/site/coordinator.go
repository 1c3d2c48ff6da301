package site

import (
	"fmt"
	"log"
	"net/url"
	"os"
	"os/exec"
	"strings"

	"go.etcd.io/etcd/server/v3/embed"

	"github.com/sidingdb/siding/internal/coord/etcd"
)

// memberVariable makes a drill's own program a member of the coordinator, so that it can be killed.
const memberVariable = "SIDING_DRILL_MEMBER"

// A Member is one etcd server. Its process has its name.
type Member struct {
	Name, Clients string
	peers         string
}

// NewCoordinator finds addresses for the members of an etcd cluster.
func (s *Site) NewCoordinator(size int) ([]Member, error) {
	members := make([]Member, size)
	for i := range members {
		members[i].Name = fmt.Sprint("etcd", i)
		if err := s.Reserve(&members[i].Clients, &members[i].peers); err != nil {
			return nil, err
		}
	}
	return members, nil
}

// StartMember starts one member of a cluster. The program must call ServeIfMember.
func (s *Site) StartMember(m Member, all []Member) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	var cluster []string
	for _, other := range all {
		cluster = append(cluster, other.Name+"=http://"+other.peers)
	}
	cmd := exec.Command(self)
	cmd.Dir, cmd.Env = s.Dir, append(os.Environ(), fmt.Sprintf("%s=%s %s %s %s", memberVariable, m.Name, m.Clients, m.peers, strings.Join(cluster, ",")))
	return s.Start(m.Name, cmd)
}

// ServeIfMember does not return in a process that StartMember has started.
func ServeIfMember() {
	var m Member
	var cluster string
	if _, err := fmt.Sscan(os.Getenv(memberVariable), &m.Name, &m.Clients, &m.peers, &cluster); err != nil {
		return
	}
	config := etcd.ServerConfig(m.Name)
	config.Name, config.InitialCluster, config.TickMs, config.ElectionMs = m.Name, cluster, 100, 1000
	clients, peers := []url.URL{{Scheme: "http", Host: m.Clients}}, []url.URL{{Scheme: "http", Host: m.peers}}
	config.ListenClientUrls, config.AdvertiseClientUrls, config.ListenPeerUrls, config.AdvertisePeerUrls = clients, clients, peers, peers
	server, err := embed.StartEtcd(config)
	if err == nil {
		err = <-server.Err()
	}
	log.Fatal(err)
}
