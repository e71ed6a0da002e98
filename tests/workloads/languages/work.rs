// work SECONDS: spends three times as long in heavy as in light, and keeps the library busy too.

use std::collections::BTreeMap;
use std::ffi::c_long;

extern "C" {
    /// The process's CPU time, in microseconds.
    fn clock() -> c_long;
}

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
fn heavy(mixer: &mut Mixer<u64>, unit: u64) {
    mixer.step(3 * unit);
    mixer.0 += 1;
}

#[inline(never)]
fn light(mixer: &mut Mixer<u64>, unit: u64) {
    mixer.step(unit);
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
    let mut unit = 300_000;
    while (unsafe { clock() } as f64) < seconds * 1e6 {
        // Turns of one length could keep in step with the samples.
        unit = 100_000 + unit * 7919 % 400_009;
        heavy(&mut mixer, unit);
        light(&mut mixer, unit);
        mixer.0 = mixed(mixer.0) as u64;
    }
}
