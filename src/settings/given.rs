//! What a user gives for a setting: a word of the command line, or a value of Python's.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::time::Duration;

use crate::units::{parse_bytes, parse_count, parse_duration, parse_rate};

/// A setting's value, or one item of it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Given<'a> {
    /// On or off.
    Switch(bool),
    /// A count; or seconds, bytes, or bytes a second.
    Integer(i128),
    /// Seconds, bytes, or bytes a second.
    Float(f64),
    /// A name, a path, or a quantity with its unit.
    Text(&'a OsStr),
    /// A name and its count.
    Entry(&'a str, i128),
}

impl<'a> Given<'a> {
    pub(super) fn text(self) -> Result<&'a str, String> {
        match self {
            Given::Text(text) => text.to_str().ok_or_else(|| "expected text in UTF-8".into()),
            _ => Err("expected text".into()),
        }
    }

    pub(super) fn path(self) -> Result<PathBuf, String> {
        match self {
            Given::Text(path) if !path.is_empty() => Ok(path.into()),
            _ => Err("expected a path".into()),
        }
    }

    pub(super) fn switch(self) -> Result<bool, String> {
        match self {
            Given::Switch(is_on) => Ok(is_on),
            Given::Integer(number @ (0 | 1)) => Ok(number == 1),
            _ => self.choice(&[("on", true), ("off", false)]),
        }
    }

    /// The error names the first two.
    pub(super) fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Result<T, String> {
        let chosen = choices.iter().find(|(word, _)| self.text() == Ok(word));
        chosen.map(|&(_, value)| value).ok_or_else(|| format!("expected {} or {}", choices[0].0, choices[1].0))
    }

    pub(super) fn count<T: std::str::FromStr>(self) -> Result<T, String> {
        let digits =
            if let Given::Integer(number) = self { &number.to_string() } else { self.text().unwrap_or_default() };
        Ok(parse_count(digits)?)
    }

    pub(super) fn duration(self) -> Result<Duration, String> {
        parse_duration(&self.with_unit("s"))
    }

    /// A bare number is seconds even as text, as it is for `timeout`.
    pub(super) fn time_limit(self) -> Result<Duration, String> {
        self.duration().or_else(|error| parse_duration(&(self.with_unit("") + "s")).map_err(|_| error))
    }

    pub(super) fn bytes(self) -> Result<usize, String> {
        parse_bytes(&self.with_unit("B"))
    }

    pub(super) fn rate(self) -> Result<f64, String> {
        parse_rate(&self.with_unit("B/s"))
    }

    fn with_unit(self, unit: &str) -> String {
        match self {
            Given::Integer(number) => format!("{number}{unit}"),
            Given::Float(number) => format!("{number}{unit}"),
            _ => self.text().unwrap_or_default().into(),
        }
    }

    pub(super) fn axes(self) -> Result<[usize; 3], String> {
        let lengths = self.text()?.split(['x', 'X', '×']).map(|length| length.trim().parse().ok().filter(|&it| it > 0));
        match lengths.collect::<Option<Vec<usize>>>().as_deref() {
            Some(&[x, y]) => Ok([x, y, 1]),
            Some(&[x, y, z]) => Ok([x, y, z]),
            _ => Err("expected the chips along each axis, such as 4x8 or 4x4x8".into()),
        }
    }

    pub(super) fn named_count(self) -> Result<(String, u64), String> {
        if let Given::Entry(name, count) = self {
            return Ok((name.into(), Given::Integer(count).count()?));
        }
        let (name, count) = self.text()?.rsplit_once('=').ok_or("expected LOOP=N, such as while=100")?;
        Ok((name.into(), parse_count(count)?))
    }

    pub(super) fn named_file(self) -> Result<(String, PathBuf), String> {
        let parts = self.text()?.split_once('=').filter(|(name, path)| !name.is_empty() && !path.is_empty());
        let expected = || format!("expected NAME=FILE.npy; for an .npz, use {}", super::Setting::Feeds);
        parts.map(|(name, path)| (name.into(), path.into())).ok_or_else(expected)
    }
}
