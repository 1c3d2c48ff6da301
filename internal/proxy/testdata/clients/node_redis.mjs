import { createClient } from "redis";

const client = await createClient({ url: `redis://127.0.0.1:${process.argv[2]}` }).connect();
await client.mSet({ a: "1", b: "2" });
console.log((await client.mGet(["a", "b"])).join(" "));
console.log((await client.multi().incr("a").incr("a").exec()).join(" "));
console.log(await client.evalSha(await client.scriptLoad("return ARGV[1]"), { keys: ["b"], arguments: ["hello"] }));

const subscriber = await client.duplicate().connect();
let deliver;
const message = new Promise((resolve) => (deliver = resolve));
await subscriber.subscribe("news", deliver);
await client.publish("news", "message");
console.log(await message);
await Promise.all([client.close(), subscriber.close()]);
