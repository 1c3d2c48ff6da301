import sys

import redis

client = redis.Redis(port=int(sys.argv[1]), decode_responses=True)
client.mset({"a": 1, "b": 2})
print(*client.mget("a", "b"))
print(*client.pipeline().incr("a").incr("a").execute())
print(client.register_script("return ARGV[1]")(keys=["b"], args=["hello"]))

subscriber = client.pubsub()
subscriber.subscribe("news")
messages = subscriber.listen()
next(messages)
client.publish("news", "message")
print(next(messages)["data"])
