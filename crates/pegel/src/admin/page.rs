//! Lists, a page at a time.

use pegel_limiter::{Listing, Record};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Problem;

/// One page of a list.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub(crate) struct Page<T> {
    pub(crate) items: Vec<T>,
    /// The `cursor` of the next page, if there is one.
    pub(crate) next: Option<String>,
}

/// Which page is wanted.
pub(super) struct Paging {
    /// The position of the last item of the page before.
    pub(super) after: Option<String>,
    pub(super) size: usize,
}

impl Paging {
    pub(super) const USUAL_SIZE: usize = 100;
    pub(crate) const LARGEST_SIZE: usize = 1_000;

    pub(super) fn new(cursor: Option<String>, size: Option<&str>) -> Result<Self, Problem> {
        let size = size.map_or(Ok(Self::USUAL_SIZE), str::parse).ok();
        let size = size.filter(|size| (1..=Self::LARGEST_SIZE).contains(size));
        let wrong = || Problem::invalid(format!("`page_size` is a number from 1 to {}", Self::LARGEST_SIZE));
        Ok(Self { after: cursor, size: size.ok_or_else(wrong)? })
    }

    /// It asks for one record more, to learn whether there is a next page.
    pub(super) fn listing(&self) -> Listing {
        Listing { after: self.after.clone(), limit: self.size + 1, ..Listing::default() }
    }

    /// The page of `items`, which come with their positions, in order, from the cursor on.
    pub(super) fn first<T>(&self, mut items: Vec<(String, T)>) -> Page<T> {
        let next = items
            .get(self.size - 1)
            .filter(|_| items.len() > self.size)
            .map(|(position, _)| position.clone());
        items.truncate(self.size);
        Page { items: items.into_iter().map(|(_, item)| item).collect(), next }
    }

    /// The page out of all `items`, in any order.
    pub(super) fn select<T>(&self, mut items: Vec<(String, T)>) -> Page<T> {
        items.retain(|(position, _)| self.after.as_ref().is_none_or(|after| position > after));
        items.sort_by(|(one, _), (other, _)| one.cmp(other));
        self.first(items)
    }

    /// The page of the records that [`Paging::listing`] found.
    pub(super) fn records<R: DeserializeOwned, T>(
        &self,
        records: Vec<Record>,
        show: impl Fn(R) -> T,
    ) -> Result<Page<T>, Problem> {
        let items = records.into_iter().map(|record| Ok((record.key.clone(), show(parsed(&record)?))));
        Ok(self.first(items.collect::<Result<_, Problem>>()?))
    }
}

pub(super) fn parsed<T: DeserializeOwned>(record: &Record) -> Result<T, Problem> {
    serde_json::from_slice(&record.value)
        .map_err(|error| Problem::unavailable(format!("the record {:?} cannot be read: {error}", record.key)))
}
