// work SECONDS: spends three times as long in heavy as in light, and keeps the runtime busy too.

let sink = 1;
let unit = 300000;

function heavy() {
  let value = sink;
  for (let round = 0; round < 3 * unit; round++) value = (Math.imul(value, value) + round) | 0;
  sink = value;
}

function light() {
  let value = sink;
  for (let round = 0; round < unit; round++) value = (Math.imul(value, value) + round) | 0;
  sink = value;
}

function mixed() {
  const table = {};
  for (let key = 0; key < 500; key++) table[`key ${key}`] = [key, String(key)];
  const words = JSON.stringify(table).split(/[^a-z0-9]+/);
  sink += words.sort((a, b) => a.length - b.length).length;
}

function outer() {
  // Turns of one length could keep in step with the samples.
  unit = (100000 + unit * 7919 % 400009) | 0;
  heavy();
  light();
  mixed();
}

for (const start = process.cpuUsage(); process.cpuUsage(start).user < 1e6 * process.argv[2];)
  outer();
process.exit(0);
