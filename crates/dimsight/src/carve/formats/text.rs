//! A tokenizer for lines of names and numbers, as programs, editors and spreadsheets save them.

use super::entry::ParseResult;

/// Invalid bytes are replaced, as in file names: they are harmless in a comment, and an error in a number.
pub(super) fn decode_text(bytes: &[u8]) -> String {
    crate::formats::text::decode(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes).into_owned())
}

pub(super) struct Line {
    pub line_number: usize,
    pub tokens: Vec<String>,
}

/// Returns the lines that contain at least one token outside a comment.
pub(super) fn parse_lines(text: &str) -> impl Iterator<Item = Line> {
    let lines = text.lines().flat_map(|line| line.split('\r')).zip(1..);
    lines
        .map(|(line, number)| Line { line_number: number, tokens: tokenize(line) })
        .filter(|line| !line.tokens.is_empty())
}

fn tokenize(line: &str) -> Vec<String> {
    let is_delimiter = |character: char| character.is_whitespace() || ";[]\"|\u{feff}\u{1a}".contains(character);
    let is_comment = |token: &&str| token.starts_with(['#', '%']) || token.starts_with("//");
    let tokens: Vec<&str> =
        line.split(is_delimiter).filter(|token| !token.is_empty()).take_while(|token| !is_comment(token)).collect();
    // A comma is a decimal separator only if another character delimits the numbers.
    let is_decimal = |token: &&str| {
        !token.contains('.') && !token.starts_with(',') && !token.ends_with(',') && parse_number(token).is_some()
    };
    if tokens.len() > 1 && tokens.iter().filter(|token| token.contains(',')).all(is_decimal) {
        return tokens.into_iter().map(String::from).collect();
    }
    tokens.iter().flat_map(|token| token.split(',')).filter(|token| !token.is_empty()).map(String::from).collect()
}

pub(super) fn parse_number(token: &str) -> Option<f64> {
    token.parse().or_else(|_| token.replace(',', ".").replace('−', "-").parse()).ok()
}

impl Line {
    pub fn format_error(&self, message: impl std::fmt::Display) -> String {
        format!("line {}: {message}", self.line_number)
    }

    pub fn parse_numbers(&self, tokens: &[String]) -> ParseResult<Vec<f64>> {
        let create_error = |token: &str| self.format_error(format!("'{token:.40}' is not a number; correct the value"));
        tokens.iter().map(|token| parse_number(token).ok_or_else(|| create_error(token))).collect()
    }

    pub fn count_numbers(&self) -> usize {
        self.tokens.iter().filter(|token| parse_number(token).is_some()).count()
    }
}
