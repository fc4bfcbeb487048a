//! Splits server-sent events (WHATWG HTML §9.2.6) without keeping any of them.

const DATA: &[u8] = b"data:";

/// The next stretch of a stream.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Piece<'b> {
    /// Part of an event's data.
    Data(&'b [u8]),
    /// The empty line after an event.
    End,
    /// The line feed of a CR LF whose CR was the [`Piece::End`] of the bytes before.
    LateLineFeed,
    /// Any other field, a comment or a line ending.
    Other,
}

#[derive(Clone, Copy, Debug)]
enum Line {
    /// It starts with this many bytes of `data:`.
    Start(usize),
    Data,
    Other,
}

#[derive(Debug)]
pub(super) struct Splitter {
    line: Line,
    /// After a CR: whether its line was empty.
    after_return: Option<bool>,
}

impl Splitter {
    pub(super) fn new() -> Self {
        Self { line: Line::Start(0), after_return: None }
    }

    /// Takes the next piece off the front of `bytes`.
    pub(super) fn next<'b>(&mut self, bytes: &mut &'b [u8]) -> Option<Piece<'b>> {
        let first = *bytes.first()?;
        let (length, piece) = match (first, self.after_return.take(), self.line) {
            (b'\n', Some(was_empty), _) => (1, if was_empty { Piece::LateLineFeed } else { Piece::Other }),
            (b'\n' | b'\r', _, line) => {
                let is_empty = matches!(line, Line::Start(0));
                let length = if bytes.starts_with(b"\r\n") { 2 } else { 1 };
                self.line = Line::Start(0);
                self.after_return = (first == b'\r' && length == 1).then_some(is_empty);
                (length, if is_empty { Piece::End } else { Piece::Other })
            }
            (_, _, Line::Start(matched)) => {
                let same =
                    bytes.iter().zip(&DATA[matched..]).take_while(|(byte, wanted)| byte == wanted).count();
                self.line = match matched + same {
                    _ if same == 0 => Line::Other,
                    length if length == DATA.len() => Line::Data,
                    length => Line::Start(length),
                };
                (same, Piece::Other)
            }
            (_, _, line) => {
                let length = memchr::memchr2(b'\n', b'\r', bytes).unwrap_or(bytes.len());
                (
                    length,
                    if matches!(line, Line::Data) { Piece::Data(&bytes[..length]) } else { Piece::Other },
                )
            }
        };
        *bytes = &bytes[length..];
        Some(piece)
    }
}
