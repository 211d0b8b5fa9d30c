//! Finds the number at a JSON pointer in text that arrives in pieces.
//!
//! It follows the nesting and checks no grammar. Memory depends on the pointer alone.

use memchr::memchr3;
use smallvec::SmallVec;

use super::amount;

/// No figure is written in more bytes.
const MAX_FIGURE: usize = 64;
/// The most bytes that JSON can spend on one byte of a name, as in `\u0041`.
const ESCAPE_LENGTH: usize = 6;

pub(super) struct Scanner {
    steps: Vec<Step>,
    /// The open containers that the pointer leads through, one for each step.
    levels: SmallVec<Level, 4>,
    /// How many more are open inside those.
    off_path: u64,
    token: Token,
    /// The name or figure being read, as written. Past `max_text` it can be neither.
    text: SmallVec<u8, MAX_FIGURE>,
    max_text: usize,
    after_backslash: bool,
    figure: Option<u64>,
}

struct Step {
    name: String,
    index: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Level {
    BeforeName,
    Member { is_wanted: bool },
    Element(u64),
}

/// What the last byte was part of.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Token {
    None,
    Name,
    OtherString,
    QuotedFigure,
    BareFigure,
}

impl Scanner {
    pub fn new(pointer: &str) -> Self {
        let steps = pointer.split('/').skip(1).map(|step| Step {
            name: step.replace("~1", "/").replace("~0", "~"),
            index: step.parse().ok(),
        });
        Self {
            steps: steps.collect(),
            levels: SmallVec::new(),
            off_path: 0,
            token: Token::None,
            text: SmallVec::new(),
            max_text: MAX_FIGURE.max(pointer.len() * ESCAPE_LENGTH),
            after_backslash: false,
            figure: None,
        }
    }

    pub fn feed(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let read = match self.token {
                Token::None => self.read_structure(bytes),
                Token::BareFigure => self.read_bare_figure(bytes),
                Token::Name | Token::OtherString | Token::QuotedFigure => self.read_string(bytes),
            };
            bytes = &bytes[read..];
        }
    }

    /// Starts afresh. A number inside an unclosed value may have lost digits, so it is dropped.
    pub fn end(&mut self) {
        if self.token == Token::BareFigure && self.levels.is_empty() {
            self.end_token();
        }
        self.levels.clear();
        self.text.clear();
        (self.off_path, self.token, self.after_backslash) = (0, Token::None, false);
    }

    /// The last one found.
    pub fn figure(&self) -> Option<u64> {
        self.figure
    }

    /// Each `read_` method returns how many bytes it has dealt with.
    fn read_structure(&mut self, bytes: &[u8]) -> usize {
        let next = match self.off_path {
            0 => bytes.iter().position(|byte| *byte > b' ' && *byte != b':'),
            _ => bytes.iter().position(|byte| matches!(byte, b'"' | b'{' | b'}' | b'[' | b']')),
        };
        let Some(at) = next else { return bytes.len() };
        let is_on_path = self.is_on_path();
        let is_target = is_on_path && self.levels.len() == self.steps.len();
        match (bytes[at], self.levels.last_mut()) {
            (b'{', _) if is_on_path && !is_target => self.levels.push(Level::BeforeName),
            (b'[', _) if is_on_path && !is_target => self.levels.push(Level::Element(0)),
            (b'{' | b'[', _) => self.off_path += 1,
            (b'}' | b']', _) if self.off_path > 0 => self.off_path -= 1,
            (b'}' | b']', _) => drop(self.levels.pop()),
            (b',', Some(Level::Element(index))) => *index += 1,
            (b',', Some(level)) => *level = Level::BeforeName,
            (b',', None) => {}
            (b'"', Some(Level::BeforeName)) if self.off_path == 0 => self.token = Token::Name,
            (b'"', _) if is_target => self.token = Token::QuotedFigure,
            (b'"', _) => self.token = Token::OtherString,
            (first, _) if is_target => {
                self.token = Token::BareFigure;
                self.keep(&[first]);
            }
            _ => {}
        }
        at + 1
    }

    fn read_bare_figure(&mut self, bytes: &[u8]) -> usize {
        let end = bytes.iter().position(|byte| *byte <= b' ' || b",]}".contains(byte));
        let length = end.unwrap_or(bytes.len());
        self.keep(&bytes[..length]);
        if end.is_some() {
            self.end_token();
        }
        length
    }

    fn read_string(&mut self, bytes: &[u8]) -> usize {
        let escaped = usize::from(std::mem::take(&mut self.after_backslash));
        let Some(at) = memchr3(b'"', b'\\', b'\n', &bytes[escaped..]).map(|at| at + escaped) else {
            self.keep(bytes);
            return bytes.len();
        };
        self.keep(&bytes[..at]);
        match bytes[at] {
            b'"' => self.end_token(),
            b'\\' => {
                self.keep(b"\\");
                self.after_backslash = true;
            }
            // No string holds a line break, so this line is damaged and the next may be whole.
            _ => self.end(),
        }
        at + 1
    }

    fn keep(&mut self, bytes: &[u8]) {
        if self.token != Token::OtherString {
            let room = self.max_text + 1 - self.text.len();
            self.text.extend(&bytes[..bytes.len().min(room)]);
        }
    }

    fn end_token(&mut self) {
        match std::mem::replace(&mut self.token, Token::None) {
            Token::Name => {
                let depth = self.levels.len() - 1;
                let is_wanted = self.text.len() <= self.max_text
                    && is_spelled(&self.steps[depth].name, &self.text);
                self.levels[depth] = Level::Member { is_wanted };
            }
            Token::QuotedFigure | Token::BareFigure if self.text.len() <= MAX_FIGURE => {
                self.figure = amount(&self.text).or(self.figure);
            }
            _ => {}
        }
        self.text.clear();
    }

    /// Whether the pointer leads to or through the value that comes next.
    fn is_on_path(&self) -> bool {
        self.off_path == 0
            && match self.levels.last() {
                None => true,
                Some(Level::BeforeName) => false,
                Some(Level::Member { is_wanted }) => *is_wanted,
                Some(Level::Element(index)) => {
                    self.steps[self.levels.len() - 1].index == Some(*index)
                }
            }
    }
}

/// Whether the inside of a JSON string means `name`.
fn is_spelled(name: &str, written: &[u8]) -> bool {
    if !written.contains(&b'\\') {
        return written == name.as_bytes();
    }
    let quoted = [b"\"", written, b"\""].concat();
    serde_json::from_slice::<String>(&quoted).is_ok_and(|decoded| decoded == name)
}
