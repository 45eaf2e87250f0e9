// Produces and consumes with KafkaJS. See ../README.md.
import { readFileSync } from "node:fs";
import process from "node:process";
import { text } from "node:stream/consumers";
import kafkajs from "kafkajs";

// KafkaJS ships no other codec.
const CODECS = { gzip: kafkajs.CompressionTypes.GZIP };
const ACKS = { 0: 0, 1: 1, all: -1 };

async function produce(kafka, topic, codec, acks) {
  const lines = (await text(process.stdin)).split("\n").slice(0, -1);
  const messages = lines.map((line) => {
    const tab = line.indexOf("\t");
    return { key: line.slice(0, tab), value: line.slice(tab + 1) };
  });
  const producer = kafka.producer();
  await producer.connect();
  await producer.send({ topic, messages, compression: CODECS[codec], acks: ACKS[acks] });
  await producer.disconnect();
}

async function consume(kafka, topic, groupId, count) {
  const consumer = kafka.consumer({ groupId });
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  let remaining = Number(count);
  await new Promise((resolve, reject) => {
    consumer.on(consumer.events.CRASH, ({ payload }) => payload.restart || reject(payload.error));
    consumer.on(consumer.events.END_BATCH_PROCESS, () => remaining > 0 || resolve());
    const eachMessage = async ({ message }) => {
      process.stdout.write(`${message.key}\t${message.value}\n`);
      remaining -= 1;
    };
    consumer.run({ eachMessage }).catch(reject);
  });
  await consumer.disconnect();
}

async function writeAndRead(kafka, topic, name) {
  const producer = kafka.producer();
  const consumer = kafka.consumer({ groupId: `${topic}-${name}`, maxWaitTimeInMs: 50 });
  try {
    await producer.connect();
    await producer.send({ topic, messages: [{ value: name }] });
    await consumer.connect();
    await consumer.subscribe({ topic, fromBeginning: true });
    await new Promise((resolve, reject) => {
      consumer.on(consumer.events.CRASH, ({ payload }) => payload.restart || reject(payload.error));
      consumer.run({ eachMessage: async ({ message }) => `${message.value}` === name && resolve() }).catch(reject);
    });
  } finally {
    await Promise.all([producer.disconnect(), consumer.disconnect()]);
  }
}

async function visit(topic) {
  for (const line of (await text(process.stdin)).split("\n").slice(0, -1)) {
    const [name, bootstrap, ca, cert, key, mechanism, username, password] = line.split("\t");
    const identity = cert ? { cert: readFileSync(cert), key: readFileSync(key) } : {};
    const ssl = ca ? { ca: readFileSync(ca), ...identity } : undefined;
    const sasl = mechanism ? { mechanism: mechanism.toLowerCase(), username, password } : undefined;
    const kafka = new kafkajs.Kafka({ brokers: [bootstrap], logCreator, ssl, sasl });
    const outcome = await writeAndRead(kafka, topic, name).then(() => "ok", String);
    process.stdout.write(`${name}\t${outcome}\n`);
  }
}

const [command, first, ...rest] = process.argv.slice(2);
// The default logger writes some levels to stdout, where the records go.
const logCreator = () => (entry) => process.stderr.write(`${JSON.stringify(entry)}\n`);
if (command === "visit") {
  await visit(first);
} else {
  await { produce, consume }[command](new kafkajs.Kafka({ brokers: [first], logCreator }), ...rest);
}
