//! `[limits.NAME]`: checked and compiled.

mod form;
mod plans;

use std::net::IpAddr;

use form::{Amount, LockoutSection, SuccessSection};
pub(crate) use form::{LimitSection, PlainOr, PlanSection};
use indexmap::IndexMap;
use ipnet::IpNet;
use jiff::tz::TimeZone;
pub(super) use plans::apply_plans;

use super::RequestAttributes;
use super::context::GUARD_PREFIX;
use super::{Context, OneOrMany, Problem, closest};
use crate::limit::{
    Allowance, Attempts, Condition, Limit, Pattern, Rule, StatusPattern, UNLIMITED, Unit, Weight,
};
use crate::{Attribute, Auth, Per, Schedule, Span, Window};

const LONGEST_NAME: usize = 64;
const LONGEST_WAIT: Span = Span::from_seconds(600);

/// What the rest of the policy gives its limits.
pub(super) struct Scope<'a> {
    pub(super) zone: &'a TimeZone,
    pub(super) currency: Option<&'a str>,
    pub(super) plans: Vec<&'a str>,
    /// Every attribute that something defines.
    pub(super) attributes: Vec<Attribute>,
    /// Those of them that only a request's body shows.
    pub(super) body_attributes: Vec<Attribute>,
    pub(super) request_attributes: &'a RequestAttributes,
}

struct Compiler<'a, 'c> {
    name: &'a str,
    scope: &'a Scope<'a>,
    context: &'a mut Context<'c>,
}

impl LimitSection {
    /// `None` where a problem leaves too little to go on.
    pub(super) fn compile(
        mut self,
        name: &str,
        scope: &Scope<'_>,
        context: &mut Context<'_>,
    ) -> Option<Limit> {
        let mut compiler = Compiler { name, scope, context };
        let is_name_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if !(1..=LONGEST_NAME).contains(&name.len()) || !name.bytes().all(is_name_byte) {
            compiler.problem(
                &[],
                "a limit's name goes into headers, so it has 1 to 64 letters, digits, `-`, `_` or `.`",
            );
        }
        if name.starts_with(GUARD_PREFIX) {
            compiler.problem(&[], format!("names that start with `{GUARD_PREFIX}` are Pegel's own"));
        }
        let (unit, allowance) = compiler.allowance(&self)?;
        let rule = compiler.rule(&unit, &mut self)?;
        let (when, unless) =
            (compiler.conditions("when", self.when), compiler.conditions("unless", self.unless));
        let per = compiler.per(self.per);
        if self.routes.as_ref().is_some_and(|routes| routes.is_empty()) {
            compiler
                .problem(&["routes"], "`routes` is empty")
                .help("leave it out for a limit that applies everywhere");
        }
        if self.wait.is_some_and(|wait| wait > LONGEST_WAIT) {
            compiler.problem(&["wait"], format!("a request can wait for at most {LONGEST_WAIT}"));
        }
        let holder = if let Rule::Slots { holder, .. } = &rule { Some(holder) } else { None };
        let used = when.iter().chain(&unless).map(|condition| &condition.attribute).chain(per.attributes());
        let body_attributes =
            used.chain(holder).filter(|used| scope.body_attributes.contains(used)).cloned().collect();
        let weights = self.cost.into_iter().flatten().map(|(route, weight)| {
            let weight = match weight {
                PlainOr::Table(table) => Weight::Items(table.items),
                PlainOr::Plain(weight) => {
                    Weight::Fixed(compiler.count(&["cost", &route.to_string()], &weight))
                }
            };
            (route, weight)
        });
        let plain = Limit::new(name, unit, rule, allowance, per);
        Some(Limit {
            cost: weights.collect(),
            outage: self.outage.unwrap_or(plain.outage),
            routes: self.routes.unwrap_or_default().0,
            when,
            unless,
            refund: self.refund.unwrap_or_default().0,
            counts_refused: self.count_refused.unwrap_or(false),
            is_shadow: self.shadow.unwrap_or(false),
            wait: self.wait.unwrap_or_default(),
            retry_after: self.retry_after.unwrap_or_default(),
            code: self.code,
            message: self.message,
            renamed_from: self.renamed_from,
            body_attributes,
            ..plain
        })
    }
}

impl Compiler<'_, '_> {
    fn problem(&mut self, fields: &[&str], message: impl Into<String>) -> &mut Problem {
        self.context.problem(&[&["limits", self.name], fields].concat(), message)
    }

    fn count(&mut self, fields: &[&str], Amount(text): &Amount) -> u64 {
        let count = Unit::Requests.parse(text).ok().filter(|&count| count != UNLIMITED);
        count.ok_or_else(|| _ = self.problem(fields, format!("{text:?} is not a whole number"))).unwrap_or(1)
    }

    fn allowance(&mut self, section: &LimitSection) -> Option<(Unit, Allowance)> {
        let mut amounts = section.amounts().into_iter().filter_map(|(field, amount)| Some((field, amount?)));
        let Some((field, written)) = amounts.next() else {
            let fields = section.amounts().map(|(field, _)| field).join("`, `");
            self.problem(&[], "this limit has no amount").help(format!("give it one of `{fields}`"));
            return None;
        };
        for (other, _) in amounts {
            let problem = self.problem(&[other], format!("this limit has both `{field}` and `{other}`"));
            problem.blame_key().help("give each amount a limit of its own; all are decided together");
        }
        for (other, amounts) in section.particular_fields().filter(|(_, amounts)| !amounts.contains(&field)) {
            let problem = self.problem(&[other], format!("`{other}` does not go with `{field}`"));
            problem.blame_key().help(format!("it goes with `{}`", amounts.join("`, `")));
        }
        let unit = match (field, self.scope.currency) {
            ("spend", Some(currency)) => Unit::Spend(currency.into()),
            ("spend", None) => {
                self.problem(&[field], "a budget needs prices").help("add [pricing] with its `currency`");
                return None;
            }
            _ => Unit::COUNTS.into_iter().find(|unit| unit.field() == field)?,
        };
        let amount = amount(&unit, written, &["limits", self.name, field], self.context);
        let burst =
            section.burst.as_ref().map(|size| burst(size, &["limits", self.name, "burst"], self.context));
        Some((unit, Allowance { amount, burst }))
    }

    fn rule(&mut self, unit: &Unit, section: &mut LimitSection) -> Option<Rule> {
        Some(match unit {
            Unit::Requests => match (section.sliding == Some(true), section.burst.is_some()) {
                (false, false) => Rule::Fixed(self.schedule(section)?),
                (true, false) => Rule::Sliding(self.length(section)?),
                (false, true) => Rule::Bucket(self.length(section)?),
                (true, true) => {
                    self.problem(&["burst"], "a limit is either `sliding` or has a `burst`").blame_key();
                    return None;
                }
            },
            Unit::Tokens => Rule::Tokens(self.schedule(section)?),
            Unit::Spend(_) => Rule::Spend(self.schedule(section)?),
            Unit::Concurrent => Rule::Concurrent,
            Unit::Slots => {
                let Some(holder) = &section.holder else {
                    self.problem(&[], "`slots` needs a `holder`")
                        .help("name the attribute that tells agents apart");
                    return None;
                };
                Rule::Slots {
                    holder: self.attribute(&["holder"], holder)?,
                    idle: section.idle.unwrap_or_default(),
                }
            }
            Unit::Attempts => {
                let LockoutSection { first, max } = section.lockout.take().unwrap_or_default();
                if first == Span::ZERO || max < first {
                    self.problem(
                        &["lockout"],
                        "`first` must be above 0, and `max` (default 1h) at least as long",
                    );
                }
                let SuccessSection { routes, status } = section.success.take().unwrap_or_default();
                let success_status = status.map_or_else(|| vec![StatusPattern::Class(2)], |status| status.0);
                let window = self.length(section)?;
                Rule::Attempts(Attempts { window, first, max, success_routes: routes.0, success_status })
            }
            Unit::Characters | Unit::Bytes => Rule::Size,
        })
    }

    fn window(&mut self, section: &LimitSection) -> Option<Window> {
        if section.window.is_none() {
            self.problem(&[], "this limit has no `window`")
                .help("add one, such as `window = \"1m\"` or `\"month\"`");
        }
        section.window
    }

    fn schedule(&mut self, section: &LimitSection) -> Option<Schedule> {
        let window = self.window(section)?;
        if window.length().is_some_and(|length| length != Span::from_seconds(length.seconds_up())) {
            let problem = self.problem(&["window"], "a fixed window is a whole number of seconds");
            problem.help("for a finer one, count requests with `sliding = true` or a `burst`");
        }
        Some(Schedule::new(window, self.scope.zone.clone()))
    }

    fn length(&mut self, section: &LimitSection) -> Option<Span> {
        let length = self.window(section)?.length();
        if length.is_none() {
            self.problem(&["window"], "this window slides, and months differ in length")
                .help("write \"30d\"");
        }
        length
    }

    fn attribute(&mut self, fields: &[&str], name: &str) -> Option<Attribute> {
        let (attribute, scope) = (Attribute::named(name), self.scope);
        if scope.attributes.contains(&attribute) {
            return Some(attribute);
        }
        let problem = self.problem(fields, format!("nothing defines the attribute `{name}`"));
        problem.suggest(name, scope.attributes.iter().map(Attribute::name));
        problem.blames_key = fields.first() != Some(&"per") && fields.len() > 1;
        None
    }

    fn per(&mut self, names: Option<OneOrMany<String>>) -> Per {
        let names = names.map_or_else(|| vec!["caller".into()], |names| names.0);
        if names == ["global"] {
            return Per::new([]);
        }
        if names.is_empty() || names.iter().any(|name| name == "global") {
            self.problem(&["per"], "`per` is \"global\", an attribute, or a list of attributes");
            return Per::new([]);
        }
        let places = names.iter().enumerate();
        Per::new(places.filter_map(|(index, name)| self.attribute(&["per", &index.to_string()], name)))
    }

    fn conditions(
        &mut self,
        field: &str,
        table: Option<IndexMap<String, OneOrMany<String>>>,
    ) -> Vec<Condition> {
        let conditions = table.into_iter().flatten().filter_map(|(name, values)| {
            let attribute = self.attribute(&[field, &name], &name)?;
            if values.is_empty() {
                self.problem(&[field, &name], "no request has one of no values");
            }
            let values = values.0.into_iter().enumerate().filter_map(|(index, value)| {
                self.pattern(&[field, &name, &index.to_string()], &attribute, value)
            });
            Some(Condition { values: values.collect(), attribute })
        });
        conditions.collect()
    }

    fn pattern(&mut self, fields: &[&str], attribute: &Attribute, value: String) -> Option<Pattern> {
        let (auths, plans) = (Auth::ALL.map(Auth::name), self.scope.plans.clone());
        match attribute {
            _ if value == "*" => return Some(Pattern::Any),
            Attribute::Ip => match value.parse().or_else(|_| value.parse::<IpAddr>().map(IpNet::from)) {
                Ok(network) => return Some(Pattern::Network(network)),
                Err(_) => self.problem(
                    fields,
                    format!("{value:?} is no address, and no network such as \"10.0.0.0/8\""),
                ),
            },
            Attribute::Auth if !auths.contains(&&*value) => {
                self.problem(fields, format!("`auth` is never {value:?}")).suggest(&value, auths)
            }
            // Tokens may name plans that the policy gives no amounts, so only a near miss is a mistake.
            Attribute::Plan
                if !plans.contains(&&*value) && closest(&value, plans.iter().copied()).is_some() =>
            {
                self.problem(fields, format!("there is no plan `{value}`")).suggest(&value, plans)
            }
            _ => {
                let folded = self.scope.request_attributes.normalised(attribute, &value);
                return Some(Pattern::Text(folded.map_or(value, Into::into)));
            }
        };
        None
    }
}

fn amount(unit: &Unit, Amount(text): &Amount, path: &[&str], context: &mut Context<'_>) -> u64 {
    unit.parse(text).map_err(|why| _ = context.problem(path, why)).unwrap_or(1)
}

fn burst(size: &Amount, path: &[&str], context: &mut Context<'_>) -> u64 {
    let size = amount(&Unit::Requests, size, path, context);
    if size == 0 {
        context.problem(path, "`burst` is the size of the bucket, so it is at least 1");
    }
    size
}
