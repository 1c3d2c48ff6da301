import { once } from "node:events";
import Redis from "ioredis";

const client = new Redis(Number(process.argv[2]), "127.0.0.1");
await client.mset({ a: 1, b: 2 });
console.log((await client.mget("a", "b")).join(" "));
console.log((await client.multi().incr("a").incr("a").exec()).map(([, n]) => n).join(" "));
client.defineCommand("first", { numberOfKeys: 1, lua: "return ARGV[1]" });
await client.first("a", "");
console.log(await client.first("b", "hello"));

const subscriber = client.duplicate();
await subscriber.subscribe("news");
const [[, message]] = await Promise.all([once(subscriber, "message"), client.publish("news", "message")]);
console.log(message);
await Promise.all([client.quit(), subscriber.quit()]);
