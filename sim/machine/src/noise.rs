//! Seeded variation of durations.

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::{HostModel, Time};

/// How the durations of a run vary.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Noise {
    #[default]
    None,
    /// The fixed costs of the host, with the spread that the chip file gives.
    Jitter { seed: u64 },
    /// Every duration, wildly. Each seed is another legal order of events; its times mean nothing.
    Scramble { seed: u64 },
}

/// The standard normal distribution's 90th and 99th percentiles.
const Z90: f64 = 1.281_551_565_5;
const Z99: f64 = 2.326_347_874;

/// A scrambled duration lies between these, evenly on a log scale, so that any activity can overtake any other.
const SCRAMBLED_US: (f64, f64) = (1.0, 10_000.0);

pub(crate) struct Dice {
    noise: Noise,
    rng: Pcg64Mcg,
    log_p90: f64,
    log_p99: f64,
}

impl Dice {
    pub fn new(noise: Noise, host: &HostModel) -> Dice {
        let seed = match noise {
            Noise::None => 0,
            Noise::Jitter { seed } | Noise::Scramble { seed } => seed,
        };
        Dice { noise, rng: Pcg64Mcg::seed_from_u64(seed), log_p90: host.jitter_p90.ln(), log_p99: host.jitter_p99.ln() }
    }

    /// A cost that the host's software pays.
    #[inline]
    pub fn host(&mut self, median: Time) -> Time {
        match self.noise {
            Noise::Jitter { .. } => median.scaled(self.jitter()),
            _ => self.device(median),
        }
    }

    /// A cost that the chip pays, which doesn't jitter.
    #[inline]
    pub fn device(&mut self, time: Time) -> Time {
        match self.noise {
            Noise::Scramble { .. } => {
                let (shortest, longest) = SCRAMBLED_US;
                Time::from_us(shortest * (longest / shortest).powf(self.rng.random()))
            }
            _ => time,
        }
    }

    pub fn is_quiet(&self) -> bool {
        self.noise == Noise::None
    }

    pub fn scrambles(&self) -> bool {
        matches!(self.noise, Noise::Scramble { .. })
    }

    /// Which of `count` things that are ready at the same instant goes first.
    pub fn pick(&mut self, count: usize) -> usize {
        match self.noise {
            Noise::Scramble { .. } => self.rng.random_range(0..count),
            _ => 0,
        }
    }

    /// Log-normal with median 1, its tail stretched so that both given percentiles hold.
    fn jitter(&mut self) -> f64 {
        let (radius, turn): (f64, f64) = self.rng.random();
        let z = (-2.0 * (1.0 - radius).ln()).sqrt() * (std::f64::consts::TAU * turn).cos();
        let tail_slope = (self.log_p99 - self.log_p90) / (Z99 - Z90);
        (z.min(Z90) * self.log_p90 / Z90 + (z - Z90).max(0.0) * tail_slope).exp()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Chip;

    #[test]
    fn jitter_has_the_percentiles_of_the_chip_file() {
        let host = Chip::builtin("v4").unwrap().host;
        let mut dice = Dice::new(Noise::Jitter { seed: 7 }, &host);
        let mut factors: Vec<f64> = (0..100_000).map(|_| dice.jitter()).collect();
        factors.sort_by(f64::total_cmp);
        for (rank, expected) in [(50_000, 1.0), (90_000, host.jitter_p90), (99_000, host.jitter_p99)] {
            assert!((factors[rank] - expected).abs() < 0.01, "{} at rank {rank}", factors[rank]);
        }
    }
}
