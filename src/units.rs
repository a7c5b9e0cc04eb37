//! Quantities with their units, as people read and type them.

use std::time::Duration;

use tpusim_machine::Time;

pub(crate) fn time(nanoseconds: f64) -> String {
    Time::from_ns(nanoseconds).to_string()
}

pub(crate) fn bytes(count: u64) -> String {
    let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|&(shift, _)| count >> shift > 0) {
        Some((shift, unit)) => format!("{:.1} {unit}", count as f64 / (1u64 << shift) as f64),
        None => format!("{count} B"),
    }
}

pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub(crate) fn parse_count<T: std::str::FromStr>(text: &str) -> Result<T, &'static str> {
    text.parse().map_err(|_| "expected a whole number from 0 up, in digits alone, such as 1000")
}

pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    let units = [
        ("ns", 1e-9),
        ("us", 1e-6),
        ("µs", 1e-6),
        ("μs", 1e-6),
        ("ms", 1e-3),
        ("s", 1.0),
        ("m", 60.0),
        ("min", 60.0),
        ("h", 3600.0),
    ];
    let seconds = quantity(text, &units).and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or_else(|| "expected a time with its unit, such as 40us, 1.5ms or 30s".into())
}

pub(crate) fn parse_bytes(text: &str) -> Result<usize, String> {
    let binary =
        [("KiB", 10), ("MiB", 20), ("GiB", 30), ("TiB", 40)].map(|(unit, shift)| (unit, (1u64 << shift) as f64));
    let units = [[("B", 1.0), ("kB", 1e3), ("MB", 1e6), ("GB", 1e9), ("TB", 1e12)].as_slice(), &binary].concat();
    quantity(text, &units)
        .map(|bytes| bytes as usize)
        .ok_or_else(|| "expected a size with its unit, such as 4GiB".into())
}

/// In bytes a second.
pub(crate) fn parse_rate(text: &str) -> Result<f64, String> {
    let bytes = text.trim().strip_suffix("/s").and_then(|size| parse_bytes(size).ok()).filter(|&bytes| bytes > 0);
    bytes.map(|bytes| bytes as f64).ok_or_else(|| "expected a positive rate with its unit, such as 25GB/s".into())
}

fn quantity(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let number = text.trim().trim_end_matches(char::is_alphabetic);
    let (unit, number) = (&text.trim()[number.len()..], number.trim().parse::<f64>().ok()?);
    // `Gb` would be bits, so the case of the last letter counts.
    let is_it =
        |name: &str| name.eq_ignore_ascii_case(unit) && !(unit.ends_with('b') && unit.starts_with(char::is_uppercase));
    let scale =
        units.iter().find(|(name, _)| is_it(name)).map(|&(_, scale)| scale).or((number == 0.0).then_some(0.0))?;
    (number >= 0.0 && number.is_finite()).then_some(number * scale)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_need_their_units() {
        assert_eq!(parse_duration("40us"), Ok(Duration::from_micros(40)));
        assert_eq!(parse_duration("1.5 ms"), Ok(Duration::from_micros(1500)));
        assert_eq!(parse_duration("0"), Ok(Duration::ZERO));
        assert_eq!(parse_rate("25GB/s"), Ok(25e9));
        assert_eq!(parse_bytes("2kib"), Ok(2048));
        for wrong in ["40", "-1us", "fast", "1e999s", ""] {
            assert!(parse_duration(wrong).is_err(), "{wrong}");
        }
        for wrong in ["25", "25Gb/s", "0GB/s"] {
            assert!(parse_rate(wrong).is_err(), "{wrong}");
        }
    }
}
