// Produces and consumes with KafkaJS. See ../README.md.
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

const [command, bootstrap, ...rest] = process.argv.slice(2);
// The default logger writes some levels to stdout, where the records go.
const logCreator = () => (entry) => process.stderr.write(`${JSON.stringify(entry)}\n`);
await { produce, consume }[command](new kafkajs.Kafka({ brokers: [bootstrap], logCreator }), ...rest);
