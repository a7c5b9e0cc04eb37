//! A place in the text, and the small things that can be read there. What makes a token in HLO depends on where it
//! stands (`3x3`, `b01f_01io->b01f`, bare JSON), so there is no separate lexer.

use std::fmt::Display;
use std::str::FromStr;

use tpusim_tensor::Dims;

use super::{is_name_byte, is_name_start};
use crate::{Error, Result};

/// How many characters of the line an error shows on each side of its place.
const EXCERPT_REACH: usize = 48;

#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a> {
    text: &'a str,
    at: usize,
    end: usize,
}

impl<'a> Cursor<'a> {
    pub(crate) fn new(text: &'a str) -> Cursor<'a> {
        let text = text.trim_start_matches('\u{feff}');
        Cursor { text, at: 0, end: text.len() }
    }

    pub(crate) fn rest(&self) -> &'a str {
        &self.text[self.at..self.end]
    }

    fn bytes(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..self.end]
    }

    /// Skips spaces and comments, and gives the byte after them.
    pub(crate) fn peek(&mut self) -> Option<u8> {
        loop {
            let closer = match self.bytes() {
                [byte, ..] if byte.is_ascii_whitespace() => {
                    self.at += 1;
                    continue;
                }
                [b'/', b'*', ..] => "*/",
                [b'/', b'/', ..] => "\n",
                bytes => return bytes.first().copied(),
            };
            self.at = self.rest()[2..].find(closer).map_or(self.end, |found| self.at + 2 + found + closer.len());
        }
    }

    /// The place of the next thing to read, for an error that is found later.
    pub(crate) fn here(&mut self) -> Cursor<'a> {
        self.peek();
        *self
    }

    /// The text from here to where `later` stands.
    pub(crate) fn up_to(self, later: &Cursor) -> Cursor<'a> {
        Cursor { end: later.at, ..self }
    }

    pub(crate) fn eat(&mut self, symbol: &str) -> bool {
        self.peek();
        let found = self.bytes().starts_with(symbol.as_bytes());
        if found {
            self.at += symbol.len();
        }
        found
    }

    pub(crate) fn expect(&mut self, symbol: &str) -> Result<()> {
        if self.eat(symbol) { Ok(()) } else { Err(self.expected(format_args!("`{symbol}`"))) }
    }

    /// The longest run of ASCII bytes that `belongs` accepts; perhaps empty.
    pub(crate) fn run(&mut self, belongs: impl Fn(u8) -> bool) -> &'a str {
        self.peek();
        let length = self.bytes().iter().position(|&byte| !belongs(byte)).unwrap_or(self.end - self.at);
        self.at += length;
        &self.text[self.at - length..self.at]
    }

    pub(crate) fn word(&mut self, what: &str) -> Result<&'a str> {
        match self.run(is_name_byte) {
            "" => Err(self.expected(what)),
            word => Ok(word),
        }
    }

    pub(crate) fn eat_word(&mut self, word: &str) -> bool {
        let mut ahead = *self;
        let found = ahead.run(is_name_byte) == word;
        if found {
            *self = ahead;
        }
        found
    }

    /// The name of an instruction or a computation, without its `%`.
    pub(crate) fn name(&mut self) -> Result<&'a str> {
        self.eat("%");
        if self.peek().is_some_and(is_name_start) { self.word("a name") } else { Err(self.expected("a name")) }
    }

    pub(crate) fn integer<T: FromStr>(&mut self) -> Result<T> {
        let start = self.here();
        self.eat("-");
        if self.run(|byte| byte.is_ascii_digit()).is_empty() {
            return Err(start.expected("an integer"));
        }
        let digits = start.up_to(self).rest();
        digits.parse().map_err(|_| start.error("this integer is out of range"))
    }

    /// A word that `meaning` knows. `choices` are for the error.
    pub(crate) fn choice<T>(&mut self, choices: &str, meaning: impl Fn(&str) -> Option<T>) -> Result<T> {
        let start = self.here();
        meaning(self.run(is_name_byte)).ok_or_else(|| start.expected(choices))
    }

    pub(crate) fn boolean(&mut self) -> Result<bool> {
        self.choice("`true` or `false`", |word| word.parse().ok())
    }

    /// A quoted string, with C's escapes undone.
    pub(crate) fn string(&mut self) -> Result<String> {
        let start = self.here();
        self.skip_string()?;
        let quoted = start.up_to(self).bytes();
        Ok(unescape(&quoted[1..quoted.len() - 1]))
    }

    /// A value of any form: a string's content, or else the text as it stands.
    pub(crate) fn text(&mut self) -> Result<String> {
        let start = self.here();
        if self.peek() == Some(b'"') {
            return self.string();
        }
        self.skip_value().map(|()| start.up_to(self).rest().into())
    }

    fn skip_string(&mut self) -> Result<()> {
        let Some(quote @ (b'"' | b'\'')) = self.peek() else { return Err(self.expected("a string")) };
        let mut length = 1;
        while let Some(&byte) = self.bytes().get(length) {
            length += if byte == b'\\' { 2 } else { 1 };
            if byte == quote {
                self.at += length;
                return Ok(());
            }
        }
        Err(self.error("this string never ends"))
    }

    /// Calls `item` for each of the comma-separated things between the two `brackets`.
    pub(crate) fn each(&mut self, brackets: &str, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        let (open, close) = brackets.split_at(1);
        self.expect(open)?;
        if self.eat(close) {
            return Ok(());
        }
        loop {
            item(self)?;
            if !self.eat(",") {
                return if self.eat(close) { Ok(()) } else { Err(self.expected(format_args!("`,` or `{close}`"))) };
            }
        }
    }

    pub(crate) fn list<T>(&mut self, brackets: &str, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        self.each(brackets, |cursor| item(cursor).map(|value| items.push(value)))?;
        Ok(items)
    }

    pub(crate) fn integers(&mut self, brackets: &str) -> Result<Dims> {
        self.list(brackets, Cursor::integer).map(Dims::from)
    }

    /// One or more things with `separator` between them, as in `3x3`.
    pub(crate) fn joined<T>(&mut self, separator: &str, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Skips a value of any form: up to a space or a comma that is outside all brackets and strings.
    pub(crate) fn skip_value(&mut self) -> Result<()> {
        let start = self.here();
        let mut depth = 0_usize;
        while let Some(&byte) = self.bytes().first() {
            match byte {
                b'"' | b'\'' => self.skip_string()?,
                b'/' if matches!(self.bytes(), [_, b'*' | b'/', ..]) && depth == 0 => break,
                b'/' if matches!(self.bytes(), [_, b'*' | b'/', ..]) => *self = self.here(),
                b',' | b' ' | b'\t' | b'\r' | b'\n' | b')' | b']' | b'}' if depth == 0 => break,
                _ => {
                    depth += usize::from(matches!(byte, b'(' | b'[' | b'{'));
                    depth -= usize::from(matches!(byte, b')' | b']' | b'}'));
                    self.at += 1;
                }
            }
        }
        match depth {
            0 if self.at == start.at => Err(start.expected("a value")),
            0 => Ok(()),
            _ => Err(start.error("a bracket in this value is never closed")),
        }
    }

    /// Skips the rest of a bracket that is already open.
    pub(crate) fn skip_through(&mut self, close: &str) -> Result<()> {
        while !self.eat(close) {
            if !self.eat(",") {
                self.skip_value()?;
            }
        }
        Ok(())
    }

    pub(crate) fn expected(&self, what: impl Display) -> Error {
        let mut place = *self;
        place.peek();
        let after = &self.text[place.at..];
        let word = after.bytes().take(EXCERPT_REACH).take_while(|&byte| is_name_byte(byte)).count();
        match after.chars().next() {
            None => place.error(format_args!("expected {what}, but the text ends")),
            Some(first) if word == 0 => place.error(format_args!("expected {what}, found `{}`", printable(first))),
            Some(_) => place.error(format_args!("expected {what}, found `{}`", &after[..word])),
        }
    }

    /// An error that gives the line and the column, and points into an excerpt of the line.
    pub(crate) fn error(&self, message: impl Display) -> Error {
        error_in_text(self.text, self.at, message)
    }
}

/// An error at a byte of a text, with its line and column and an excerpt.
pub fn error_in_text(text: &str, at: usize, message: impl Display) -> Error {
    let (before, after) = text.split_at(text.floor_char_boundary(at));
    let line = before.matches('\n').count() + 1;
    let before = before.rsplit('\n').next().unwrap_or_default();
    let after = after.lines().next().unwrap_or_default();
    let (column, shown) = (before.chars().count() + 1, before.trim_start());
    let hidden = shown.chars().count().saturating_sub(EXCERPT_REACH);
    let ellipsis = |is_cut: bool| is_cut.then_some('…');
    let left: String = ellipsis(hidden > 0).into_iter().chain(shown.chars().skip(hidden).map(printable)).collect();
    let right = after.chars().take(EXCERPT_REACH).map(printable);
    let right: String = right.chain(ellipsis(after.chars().nth(EXCERPT_REACH).is_some())).collect();
    let indent = left.chars().count();
    Error::new(format!("line {line}, column {column}: {message}\n    {left}{right}\n    {:indent$}^", ""))
}

fn printable(character: char) -> char {
    if character.is_control() { ' ' } else { character }
}

fn unescape(mut text: &[u8]) -> String {
    let mut bytes = Vec::with_capacity(text.len());
    loop {
        let (byte, length) = match *text {
            [] => return String::from_utf8_lossy(&bytes).into_owned(),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', ..] => {
                ((high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0'), 4)
            }
            [b'\\', escaped, ..] => (escaped, 2),
            [plain, ..] => (plain, 1),
        };
        bytes.push(byte);
        text = &text[length..];
    }
}
