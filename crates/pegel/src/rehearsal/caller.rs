//! A caller and a request as a person describes them, checked against the policy.

use pegel_core::policy::{plan_named, suggestion};
use pegel_core::{Attribute, Policy, Route};

use super::Call;

/// Where a caller is whose address is not given. The network is reserved for examples.
const EXAMPLE_ADDRESS: [u8; 4] = [203, 0, 113, 7];

impl Call<'static> {
    /// An anonymous call to `target`, which is `[METHOD ]/path`.
    pub(crate) fn to(target: &str) -> Result<Self, String> {
        let (method, path) = match target.split_whitespace().collect::<Vec<_>>()[..] {
            [path] if path.starts_with('/') => ("GET", path),
            [method, path] if path.starts_with('/') => (method, path),
            _ => return Err(format!("{target:?} is not a request such as \"GET /orders/7\"")),
        };
        let route: Route =
            format!("{method} /").parse().map_err(|_| format!("{method:?} is not an HTTP method"))?;
        let (method, path) = (route.method().unwrap_or("GET").into(), path.to_owned().into());
        Ok(Self { method, path, ip: Some(EXAMPLE_ADDRESS.into()), ..Self::default() })
    }

    /// Gives the call an attribute that the policy knows, or its address.
    pub(crate) fn set(&mut self, name: &str, value: &str, policy: &Policy) -> Result<(), String> {
        let defined = policy.identity.verified.iter().chain(policy.attributes.all());
        let known: Vec<&str> = defined.map(Attribute::name).chain(["model", "ip"]).collect();
        let plans = || policy.plans.iter().map(String::as_str);
        let value = match name {
            _ if !known.contains(&name) => {
                return Err(format!(
                    "`{name}` cannot be set; {}",
                    suggestion(name, known).unwrap_or_default()
                ));
            }
            "ip" => {
                self.ip = Some(value.trim().parse().map_err(|_| format!("{value:?} is not an IP address"))?);
                return Ok(());
            }
            "plan" => plan_named(value, plans()).ok_or_else(|| {
                let help = suggestion(value, plans()).unwrap_or_else(|| "the policy has no plans".into());
                format!("there is no plan `{value}`; {help}")
            })?,
            _ => value,
        };
        self.attributes.retain(|(own, _)| own != name);
        self.attributes.push((name.into(), value.into()));
        Ok(())
    }
}
