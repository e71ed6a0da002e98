// work SECONDS: spends three times as long in heavy as in light, and keeps the runtime busy too.

let sink = 1;

function heavy() {
  let value = sink;
  for (let round = 0; round < 900000; round++) value = (Math.imul(value, value) + round) | 0;
  sink = value;
}

function light() {
  let value = sink;
  for (let round = 0; round < 300000; round++) value = (Math.imul(value, value) + round) | 0;
  sink = value;
}

function mixed() {
  const table = {};
  for (let key = 0; key < 500; key++) table[`key ${key}`] = [key, String(key)];
  const words = JSON.stringify(table).split(/[^a-z0-9]+/);
  sink += words.sort((a, b) => a.length - b.length).length;
}

function outer() {
  heavy();
  light();
  mixed();
}

for (const end = Date.now() + 1000 * process.argv[2]; Date.now() < end;) outer();
process.exit(0);
