product: rail
sources:
  # Without TLS only because the two containers have a network to themselves.
  main: postgres://postgres:${DB_PASSWORD}@db/rail?sslmode=disable
views:
  contacts: {key: username, lookups: [id_no]}
api: {listen: "0.0.0.0:8080", tokens: ["${CLIENT_TOKEN}"]}
proxy: {listen: "0.0.0.0:6380", password: "${CLIENT_TOKEN}"}
console: {listen: "0.0.0.0:8090", token: "${ADMIN_TOKEN}", url: "http://localhost:8090"}
