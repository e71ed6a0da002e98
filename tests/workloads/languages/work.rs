// work SECONDS: spends three times as long in heavy as in light, and keeps the library busy too.

use std::collections::BTreeMap;
use std::time::Instant;

trait Step {
    fn step(&mut self, rounds: u64);
}

struct Mixer<T>(T);

impl Step for Mixer<u64> {
    #[inline(never)]
    fn step(&mut self, rounds: u64) {
        for round in 0..rounds {
            self.0 = self.0.wrapping_mul(self.0).wrapping_add(round);
        }
    }
}

#[inline(never)]
fn heavy(mixer: &mut Mixer<u64>) {
    mixer.step(900_000);
    mixer.0 += 1;
}

#[inline(never)]
fn light(mixer: &mut Mixer<u64>) {
    mixer.step(300_000);
    mixer.0 += 2;
}

#[inline(never)]
fn mixed(seed: u64) -> usize {
    let table: BTreeMap<_, _> = (0..1000).map(|key| (format!("{key}"), seed)).collect();
    format!("{table:?}").len()
}

fn main() {
    let seconds: f64 = std::env::args().nth(1).unwrap().parse().unwrap();
    let mut mixer = Mixer(1);
    let start = Instant::now();
    while start.elapsed().as_secs_f64() < seconds {
        heavy(&mut mixer);
        light(&mut mixer);
        mixer.0 = mixed(mixer.0) as u64;
    }
}
