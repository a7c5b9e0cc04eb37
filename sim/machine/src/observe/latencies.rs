//! A distribution of latencies in memory that doesn't grow with their number.

use hdrhistogram::Histogram;

use crate::{Survey, Time};

/// A histogram takes tens of kilobytes, too much for each channel of each core of a pod. So this many runs of equal
/// samples, which take less, are kept as they are first. That is enough for a benchmark with one transfer a step.
const EXACT_RUNS: usize = 1024;
const SIGNIFICANT_DIGITS: u8 = 3;

#[derive(Clone, Debug, Default)]
pub struct Latencies {
    recent: Vec<(Time, u64)>,
    /// In nanoseconds.
    earlier: Option<Box<Histogram<u64>>>,
    count: u64,
    total: Time,
    least: Option<Time>,
    max: Time,
}

impl Latencies {
    #[inline]
    pub fn record(&mut self, latency: Time) {
        self.record_many(latency, 1);
    }

    fn record_many(&mut self, latency: Time, count: u64) {
        self.count += count;
        self.total += latency * count;
        match self.recent.last_mut() {
            Some((last, repeats)) if *last == latency => *repeats += count,
            _ => {
                self.least = Some(self.least.map_or(latency, |least| least.min(latency)));
                self.max = self.max.max(latency);
                if self.recent.len() == EXACT_RUNS {
                    self.spill();
                }
                self.recent.push((latency, count));
            }
        }
    }

    pub(crate) fn survey(&mut self, survey: &mut Survey) {
        // All samples of a trip must lengthen the last run.
        let (latest, repeats) = self.recent.last().copied().unwrap_or_default();
        [latest.ps(), self.count - repeats].into_iter().for_each(|fact| survey.fact(fact as usize));
        self.recent.last_mut().into_iter().for_each(|(_, repeats)| survey.count(repeats));
        survey.count(&mut self.count);
        survey.total(&mut self.total);
    }

    pub fn merge(&mut self, other: &Latencies) {
        let (count, total) = (self.count + other.count, self.total + other.total);
        other.recent.iter().for_each(|&(latency, repeats)| self.record_many(latency, repeats));
        if let Some(earlier) = &other.earlier {
            let histogram = self.earlier.get_or_insert_with(|| fresh_histogram(other.least));
            histogram.add(&**earlier).expect("the histogram resizes itself");
        }
        (self.count, self.total, self.max) = (count, total, self.max.max(other.max));
        self.least = self.least.into_iter().chain(other.least).min();
    }

    fn spill(&mut self) {
        let histogram = self.earlier.get_or_insert_with(|| fresh_histogram(self.least));
        for (latency, count) in self.recent.drain(..) {
            histogram.record_n(latency.ns().round() as u64, count).expect("the histogram resizes itself");
        }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn total(&self) -> Time {
        self.total
    }

    /// Exact.
    pub fn max(&self) -> Time {
        self.max
    }

    /// For each fraction, the least latency that so large a share of the samples does not exceed.
    pub fn quantiles<const N: usize>(&self, fractions: [f64; N]) -> [Time; N] {
        if self.earlier.is_none() {
            let mut runs = self.recent.clone();
            runs.sort_unstable();
            return fractions.map(|fraction| exact_quantile(&runs, (fraction * self.count as f64).ceil() as u64));
        }
        let mut whole = self.clone();
        whole.spill();
        let histogram = whole.earlier.expect("just spilled");
        let within_range = |latency: Time| latency.clamp(self.least.unwrap_or_default(), self.max);
        fractions.map(|fraction| within_range(Time::from_ns(histogram.value_at_quantile(fraction) as f64)))
    }
}

/// It resolves a thousandth of the least sample so far. Most of a finer one would count latencies that never occur.
fn fresh_histogram(least: Option<Time>) -> Box<Histogram<u64>> {
    let resolution = (least.unwrap_or_default().ns() as u64 / 1000).max(1);
    let histogram = Histogram::new_with_bounds(resolution, 2 * resolution, SIGNIFICANT_DIGITS);
    let mut histogram = histogram.expect("the bounds are a factor of two apart");
    histogram.auto(true);
    Box::new(histogram)
}

fn exact_quantile(sorted_runs: &[(Time, u64)], rank: u64) -> Time {
    let mut seen = 0;
    let reaches_rank = |run: &&(Time, u64)| {
        seen += run.1;
        seen >= rank
    };
    sorted_runs.iter().find(reaches_rank).map_or(Time::ZERO, |run| run.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn recorded(nanoseconds: impl Iterator<Item = u64>) -> Latencies {
        let mut latencies = Latencies::default();
        nanoseconds.for_each(|value| latencies.record(Time::from_ns(value as f64)));
        latencies
    }

    #[test]
    fn few_samples_are_exact_and_need_no_histogram() {
        let latencies = recorded(std::iter::repeat_n(21_000, 99_000).chain(std::iter::repeat_n(50_001, 1_000)));
        assert!(latencies.earlier.is_none());
        assert_eq!(latencies.quantiles([0.5, 0.99, 0.999]).map(Time::ns), [21_000.0, 21_000.0, 50_001.0]);
    }

    #[test]
    fn merged_samples_of_another_scale_keep_three_digits() {
        let mut latencies = recorded(130_000..140_000);
        latencies.merge(&recorded(9_000_000..9_010_000));
        let [low, high] = latencies.quantiles([0.25, 0.75]).map(Time::ns);
        assert!((low - 135_000.0).abs() <= 135.0 && (high - 9_005_000.0).abs() <= 9_005.0, "{low}, {high}");
    }

    #[test]
    fn many_samples_keep_three_digits_and_the_exact_maximum() {
        let latencies = recorded(1..=100_000);
        let [median, top] = latencies.quantiles([0.5, 1.0]).map(Time::ns);
        assert!((median - 50_000.0).abs() <= 50.0, "{median}");
        assert_eq!((top, latencies.max().ns()), (100_000.0, 100_000.0));
        assert!(latencies.recent.len() <= EXACT_RUNS);
    }
}
