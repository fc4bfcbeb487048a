//! Policies that are built in code.

use toml::{Table, Value};

use super::{Policy, PolicyError};

/// Builds a [`Policy`] from the same names and values as a policy file has, and checks it in the same way.
///
/// ```
/// use pegel_core::Policy;
/// use pegel_core::policy::LimitBuilder;
///
/// let policy = Policy::builder()
///     .limit("minute", LimitBuilder::requests(60, "1m").sliding())
///     .limit("exports", LimitBuilder::concurrent(2).per(["user"]).routes(["POST /exports"]))
///     .plan("pro", "minute", 600)
///     .set(&["exempt"], vec!["/health"])
///     .build()?;
/// assert_eq!(policy.limits[0].allowance_on(policy.plan_index("pro")).amount, 600);
/// # Ok::<(), pegel_core::PolicyError>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct PolicyBuilder(Table);

/// One limit for a [`PolicyBuilder`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LimitBuilder(Table);

impl Policy {
    /// Starts a policy with no limits, whose store is `memory`.
    pub fn builder() -> PolicyBuilder {
        PolicyBuilder::default().set(&["store", "url"], "memory")
    }
}

impl PolicyBuilder {
    /// Adds a limit. Its usage is kept under `name`.
    pub fn limit(self, name: &str, limit: LimitBuilder) -> Self {
        self.set(&["limits", name], limit.0)
    }

    /// Gives the callers on `plan` another amount of `limit`.
    pub fn plan(self, plan: &str, limit: &str, amount: impl Into<Value>) -> Self {
        self.set(&["plans", plan, limit], amount)
    }

    /// Sets any field of a policy file, such as `&["response", "style"]`.
    pub fn set(mut self, path: &[&str], value: impl Into<Value>) -> Self {
        insert(&mut self.0, path, value.into());
        self
    }

    /// Checks and compiles the policy. It reads no files and no environment variables.
    ///
    /// # Errors
    /// Lists what is wrong, with excerpts of the policy as a file.
    pub fn build(&self) -> Result<Policy, PolicyError> {
        self.0.to_string().parse()
    }
}

impl LimitBuilder {
    /// `amount` requests in each `window`, such as `"1m"` or `"day"`.
    pub fn requests(amount: u32, window: &str) -> Self {
        Self::default().set("requests", amount).set("window", window)
    }

    /// `amount` requests in flight.
    pub fn concurrent(amount: u32) -> Self {
        Self::default().set("concurrent", amount)
    }

    /// Counts in every span of the window's length.
    pub fn sliding(self) -> Self {
        self.set("sliding", true)
    }

    /// Counts with a token bucket of this size.
    pub fn burst(self, size: u32) -> Self {
        self.set("burst", size)
    }

    /// Keeps one counter for each combination of these attributes.
    pub fn per<'a>(self, attributes: impl IntoIterator<Item = &'a str>) -> Self {
        self.set("per", Vec::from_iter(attributes))
    }

    /// Applies only on these routes.
    pub fn routes<'a>(self, routes: impl IntoIterator<Item = &'a str>) -> Self {
        self.set("routes", Vec::from_iter(routes))
    }

    /// Applies only where `attribute` has this value.
    pub fn when(mut self, attribute: &str, value: &str) -> Self {
        insert(&mut self.0, &["when", attribute], value.into());
        self
    }

    /// Sets any field of a limit, such as `"spend"` or `"shadow"`.
    pub fn set(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.0.insert(field.into(), value.into());
        self
    }
}

/// A value on the way that is no table gives way, as any value does to a later one.
fn insert(table: &mut Table, path: &[&str], value: Value) {
    match path {
        [] => {}
        [key] => _ = table.insert((*key).into(), value),
        [key, rest @ ..] => match table.entry(*key).or_insert_with(|| Table::new().into()) {
            Value::Table(inner) => insert(inner, rest, value),
            other => {
                let mut inner = Table::new();
                insert(&mut inner, rest, value);
                *other = inner.into();
            }
        },
    }
}
