//! Reads the keys file, as people and spreadsheets save it. No message quotes a key.

use std::borrow::Cow;
use std::io::Read;
use std::path::Path;

use compact_str::CompactString;
use csv::{ReaderBuilder, StringRecord};
use encoding_rs_io::DecodeReaderBytes;
use hashbrown::HashMap;
use unicode_normalization::UnicodeNormalization;

use super::keys::{KeyDigest, KeyTable, key_digest};
use super::plan_named;
use crate::policy::{Context, closest, suggestion};
use crate::{Attribute, Identity};

const PATH: &[&str] = &["identity", "keys", "file"];
const DELIMITERS: &[u8] = b",;\t|";
const MOST_LINES_ABOVE_HEADER: usize = 50;
const MOST_PROBLEMS: usize = 10;
const SHORTEST_USUAL_KEY: usize = 16;
/// Whoever writes such a column expects it to switch keys off.
const UNENFORCED: [&str; 8] =
    ["active", "disabled", "enabled", "expires", "expires_at", "expiry", "revoked", "revoked_at"];

struct Fault {
    message: String,
    help: Option<String>,
}

impl Fault {
    fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { message: message.into(), help: Some(help.into()) }
    }
}

impl From<String> for Fault {
    fn from(message: String) -> Self {
        Self { message, help: None }
    }
}

pub(super) fn load(
    file: &Path,
    verified: &[Attribute],
    plans: &[&str],
    context: &mut Context<'_>,
) -> KeyTable {
    let Some(bytes) = context.read(PATH, file) else { return KeyTable::default() };
    parse(&bytes, verified, plans).unwrap_or_else(|faults| {
        for (line, fault) in faults {
            let place = context.resolve(file);
            context.problem(PATH, format!("{}:{line}: {}", place.display(), fault.message)).help = fault.help;
        }
        KeyTable::default()
    })
}

/// Each fault comes with its line.
fn parse(bytes: &[u8], verified: &[Attribute], plans: &[&str]) -> Result<KeyTable, Vec<(u64, Fault)>> {
    let mut text = String::new();
    if DecodeReaderBytes::new(bytes).read_to_string(&mut text).is_err() {
        let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let fault = Fault::new("this is not UTF-8 text", "save the file as \"CSV UTF-8\"");
        return Err(vec![(valid.split('\n').count() as u64, fault)]);
    }
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let (header_line, delimiter, header) = find_header(&text).map_err(|fault| vec![(1, fault)])?;
    let columns = Columns::new(&header, verified).map_err(|fault| vec![(header_line, fault)])?;
    let mut keys = Keys { columns, plans, table: KeyTable::default(), lines: HashMap::new() };
    let mut faults = Vec::new();
    let mut rows = reader(&text, delimiter);
    let mut row = StringRecord::new();
    while faults.len() < MOST_PROBLEMS {
        let before = rows.position().clone();
        if !rows.read_record(&mut row).map_err(|error| vec![(before.line(), error.to_string().into())])? {
            break;
        }
        let source = text.get(before.byte() as usize..rows.position().byte() as usize).unwrap_or_default();
        let line = before.line() + source.bytes().take_while(|&byte| byte == b'\n').count() as u64;
        if row.as_slice().contains('\n') && !source.matches('"').count().is_multiple_of(2) {
            faults.push((line, "a quote is never closed".to_owned().into()));
        } else if line > header_line && !row.iter().map(cell).eq(header.iter().map(cell)) {
            faults.extend(keys.add(&row, line).err().map(|fault| (line, fault)));
        }
    }
    if faults.is_empty() { Ok(keys.table) } else { Err(faults) }
}

fn reader(text: &str, delimiter: u8) -> csv::Reader<&[u8]> {
    ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(text.as_bytes())
}

/// The first line with an `id` column among others, and the delimiter that gives it one.
fn find_header(text: &str) -> Result<(u64, u8, StringRecord), Fault> {
    let header = (1..).zip(text.lines()).take(MOST_LINES_ABOVE_HEADER).find_map(|(number, line)| {
        DELIMITERS.iter().find_map(|&delimiter| {
            let row = reader(line, delimiter).into_records().next()?.ok()?;
            let is_header = row.len() > 1 && row.iter().any(|title| column_name(title) == "id");
            is_header.then_some((number, delimiter, row))
        })
    });
    header.ok_or_else(|| Fault::new("no header row has the column `id`", "start the file with `id,key`"))
}

/// A cell's text without the padding that typing and pasting leave. After a space, quotes are still there.
fn cell(text: &str) -> &str {
    let text = text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}'));
    text.strip_circumfix('"', '"').unwrap_or(text)
}

/// Values that look alike must count alike, whichever keyboard or system wrote them.
fn plain(text: &str) -> Result<Cow<'_, str>, Fault> {
    if text.contains(char::is_control) {
        return Err("a value has a line break or another control character".to_owned().into());
    }
    if text.is_ascii() {
        return Ok(text.into());
    }
    let narrow = |c: char| match c {
        '！'..='～' => char::from((c as u32 - '！' as u32) as u8 + b'!'),
        _ if c.is_whitespace() => ' ',
        _ => c,
    };
    Ok(text.nfc().map(narrow).collect())
}

fn column_name(title: &str) -> String {
    cell(title).to_lowercase().replace([' ', '-'], "_")
}

struct Columns {
    count: usize,
    id: usize,
    key: Option<usize>,
    digest: Option<usize>,
    attributes: Vec<(usize, Attribute)>,
}

impl Columns {
    fn new(header: &StringRecord, verified: &[Attribute]) -> Result<Self, Fault> {
        let names: Vec<String> = header.iter().map(column_name).collect();
        let known = || verified.iter().map(Attribute::name).chain(["key_sha256"]);
        let count = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let mut columns = Self { count, id: 0, key: None, digest: None, attributes: Vec::new() };
        for (index, name) in names.iter().enumerate() {
            match name.as_str() {
                "id" => columns.id = index,
                "key" => columns.key = Some(index),
                "key_sha256" => columns.digest = Some(index),
                name if known().any(|own| own == name) => {
                    columns.attributes.push((index, Attribute::named(name)));
                }
                name if UNENFORCED.contains(&name) => {
                    let message =
                        format!("the column `{name}` has no effect: every key in this file is valid");
                    return Err(Fault::new(
                        message,
                        "remove the column, and the rows of keys that have ended",
                    ));
                }
                name => {
                    let stem = name.strip_suffix("_id").or_else(|| name.strip_suffix("_name"));
                    let stem = stem.filter(|stem| !names.iter().any(|other| other == stem));
                    let meant = closest(name, known()).or_else(|| known().find(|own| Some(*own) == stem));
                    let Some(meant) = meant else { continue };
                    let help = format!("name it `{meant}`, or give it a clearly different name");
                    return Err(Fault::new(format!("the column `{name}` nearly spells `{meant}`"), help));
                }
            }
            if names[..index].contains(name) {
                return Err(format!("there are two columns `{name}`").into());
            }
        }
        if columns.key.or(columns.digest).is_none() {
            return Err("the header has no column `key` or `key_sha256`".to_owned().into());
        }
        Ok(columns)
    }
}

struct Keys<'a> {
    columns: Columns,
    plans: &'a [&'a str],
    table: KeyTable,
    lines: HashMap<CompactString, u64>,
}

impl Keys<'_> {
    fn add(&mut self, row: &StringRecord, line: u64) -> Result<(), Fault> {
        let value = |index: Option<usize>| index.and_then(|index| row.get(index)).map_or("", cell);
        let is_empty_from = |start| row.iter().skip(start).all(|text| cell(text).is_empty());
        if is_empty_from(0) || (value(Some(0)).starts_with('#') && is_empty_from(1)) {
            return Ok(());
        }
        if value(Some(0)).starts_with('#') {
            let help = "delete the row to revoke its key, or remove the `#` to keep it";
            return Err(Fault::new("this row starts with `#`, so it may or may not be meant", help));
        }
        if !is_empty_from(self.columns.count) {
            let help = "put a value that has the delimiter in it in double quotes";
            return Err(Fault::new("this row has more values than the header has columns", help));
        }
        let digest = digest(value(self.columns.key), value(self.columns.digest))?;
        let id = &*plain(value(Some(self.columns.id)))?;
        if id.is_empty() {
            return Err("this row has no `id`".to_owned().into());
        }
        let mut identity = Identity::default().with("key", id);
        for (index, attribute) in &self.columns.attributes {
            let text = plain(value(Some(*index)))?;
            identity = identity.with(attribute.name(), self.checked(attribute, &text)?);
        }
        if let Some(first) = self.lines.insert(id.into(), line) {
            return Err(format!("this row has the same `id` as line {first}").into());
        }
        let twin = self.table.get(&digest).and_then(|twin| self.lines.get(twin.identity().get("key")?));
        if let Some(first) = twin {
            return Err(format!("this row has the same key as line {first}").into());
        }
        self.table.insert(digest, identity);
        Ok(())
    }

    fn checked<'t>(&'t self, attribute: &Attribute, text: &'t str) -> Result<&'t str, Fault> {
        match attribute {
            _ if text.is_empty() => Ok(text),
            Attribute::Plan => plan_named(text, self.plans.iter().copied()).ok_or_else(|| Fault {
                message: format!("the plan {} is not in the policy", quoted(text)),
                help: suggestion(text, self.plans.iter().copied())
                    .or_else(|| Some("add a `[plans.NAME]` table for it; an empty one will do".into())),
            }),
            Attribute::BillingDay => {
                // Spreadsheets and data frames write 7 as 07 or 7.0.
                let day = text.trim_suffix(".0").trim_start_matches(['0', '+']);
                match day.parse::<u8>() {
                    Ok(1..=31) => Ok(day),
                    _ => Err(format!("the billing day {} is not a number from 1 to 31", quoted(text)).into()),
                }
            }
            _ => Ok(text),
        }
    }
}

/// A long value may be a key that has slipped into another column.
fn quoted(value: &str) -> String {
    if value.len() < SHORTEST_USUAL_KEY { format!("{value:?}") } else { "in this row".into() }
}

fn digest(key: &str, hash: &str) -> Result<KeyDigest, Fault> {
    let mut stated = KeyDigest::default();
    if !hash.is_empty() && hex::decode_to_slice(hash, &mut stated).is_err() {
        let help = "`printf %s KEY | sha256sum` prints them";
        return Err(Fault::new("`key_sha256` is not 64 hexadecimal digits", help));
    }
    if key.is_empty() {
        return if hash.is_empty() { Err("this row has no key".to_owned().into()) } else { Ok(stated) };
    }
    if !key.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err("the key has a space or a character that cannot be sent in a header".to_owned().into());
    }
    if key.contains("E+") && key.replace(',', ".").parse::<f64>().is_ok() {
        let help = "format the column as text and enter the key again";
        return Err(Fault::new("a spreadsheet has rounded this key as if it were a number", help));
    }
    let digest = key_digest(key.as_bytes());
    if hash.is_empty() || stated == digest {
        Ok(digest)
    } else {
        Err("`key_sha256` is not the hash of `key`".to_owned().into())
    }
}
