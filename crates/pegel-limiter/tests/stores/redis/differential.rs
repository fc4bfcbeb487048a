//! The script and the counters in Rust get the same seeded steps, and must give the same decisions.

use fastrand::Rng;
use pegel_core::limit::UNLIMITED;
use pegel_core::{Attribute, Standing};
use pegel_limiter::{
    Admission, Decision, Identity, Limiter, Money, Receipt, Request, Settlement, Span, Ticket, Timestamp,
    Usage,
};

use super::{cluster, single};
use crate::rig::{Place, Rig, Time, status};
use crate::simulation::seeds;

const KINDS: usize = 6;
const STEPS: usize = 400;
const SECOND: u64 = 1_000_000;

/// One limit of a kind, and the largest amount that a request should ask of it.
fn limit(kind: usize, shape: &mut Rng, amounts: &mut Rng) -> (String, u64) {
    let window = shape.choice(["1s", "7s", "1m", "1h", "day", "week", "month"]).unwrap();
    let span = shape.choice(["250ms", "7s", "1m", "1h", "400d"]).unwrap();
    let scale = shape.choice([1, 1, 1, 1_000, 7_000_000_000_000]).unwrap();
    let (count, burst) = (amounts.u64(1..20), amounts.u64(1..20));
    let (amount, burst) = (count * scale + amounts.u64(..scale), burst * scale);
    let amount = if amounts.u8(..12) == 0 {
        amounts.choice(["0", "'unlimited'"]).unwrap().into()
    } else {
        amount.to_string()
    };
    let counted = format!("refund = '5xx', count_refused = {}", shape.bool());
    let fields = match (kind, shape.u8(..4)) {
        (0, 0) => format!("requests = {amount}, window = '{window}', {counted}"),
        (0, 1) => format!("requests = {amount}, window = '{span}', sliding = true, {counted}"),
        (0, 2) => format!("requests = {}, window = '1h', sliding = true, {counted}", 140 * scale + count),
        (0, _) => format!("requests = {amount}, window = '{span}', burst = {burst}, {counted}"),
        (1, _) => format!("tokens = {amount}, window = '{window}', refund = '5xx'"),
        (2, _) => format!("spend = '{} EUR', window = '{window}'", Money(count * scale)),
        (3, _) => format!("concurrent = {}", count % 6),
        (4, _) => format!("slots = {}, holder = 'agent', idle = '{span}'", count % 4),
        _ => format!(
            "attempts = {}, window = '{span}', lockout = {{ first = '2s', max = '1m' }}, success = {{ routes = '/' }}",
            count % 5
        ),
    };
    (format!("limit{kind} = {{ {fields}, shadow = {} }}", shape.u8(..8) == 0), scale)
}

/// Each store forgets what has expired in its own time. That shows only after a step back of the clock, a change
/// of policy or a late settlement, so these happen where neither forgets anything: with one limit and one subject.
struct Run {
    limiters: [Limiter; 2],
    place: Place,
    time: Time,
    latest: Timestamp,
    random: Rng,
    seed: u64,
    kinds: Vec<usize>,
    scale: u64,
    tickets: Vec<[Ticket; 2]>,
    receipts: Vec<[Receipt; 2]>,
    outcomes: [usize; 2],
}

fn policy(kinds: &[usize], shape: &mut Rng, amounts: &mut Rng) -> (String, u64) {
    let (limits, scales): (Vec<_>, Vec<_>) = kinds.iter().map(|&kind| limit(kind, shape, amounts)).unzip();
    let head = "dropped = ['limit2']\ntime_zone = 'Europe/Berlin'\n[attributes]\nagent = { header = 'X-Agent' }\n[limits]";
    (format!("{head}\n{}", limits.join("\n")), scales.into_iter().min().unwrap())
}

fn essence(decision: &Decision<'_>) -> impl PartialEq + std::fmt::Debug + use<> {
    let checks = decision.checks.iter().map(|check| (check.standing, check.is_over, check.starts_lockout));
    (checks.collect::<Vec<(Standing, _, _)>>(), decision.refused_by, decision.wait())
}

impl Run {
    async fn new(place: Place, seed: u64, kinds: Vec<usize>) -> Self {
        let (time, mut random) = (Time::start(), Rng::with_seed(seed));
        let (text, scale) = policy(&kinds, &mut Rng::with_seed(seed), &mut random);
        println!("seed {seed}: {text}");
        let in_memory = Limiter::ephemeral(place.policy(&text), time.clock()).unwrap();
        let limiters = [in_memory, Limiter::open(place.policy(&text), time.clock()).await.unwrap()];
        let (tickets, receipts, outcomes) = Default::default();
        Self {
            limiters,
            place,
            latest: time.now(),
            time,
            random,
            seed,
            kinds,
            scale,
            tickets,
            receipts,
            outcomes,
        }
    }

    fn is_alone(&self) -> bool {
        self.kinds.len() == 1
    }

    /// How many requests were refused, and how many admitted.
    async fn play(mut self) -> [usize; 2] {
        for _ in 0..STEPS {
            match self.random.u8(..100) {
                0..55 => self.request().await,
                55..75 => self.end_one(),
                75..97 => self.move_clock(),
                _ if self.is_alone() => self.reload().await,
                _ => {}
            }
        }
        self.outcomes
    }

    async fn request(&mut self) {
        let name = if self.is_alone() { "a" } else { self.random.choice(["a", "b"]).unwrap() };
        let identity = Identity::from_iter([("user", name), ("billing_day", "31")]);
        let mut request =
            Request::default().by(&identity).from_address([192, 0, 2, self.random.u8(..40)].into());
        let (way, amount) = (self.random.u8(..10), self.random.u64(..=3 * self.scale));
        // The script counts no further than 2^53, so this is asked only where no counter can take it.
        let is_bounded =
            self.limiters[0].policy().limits.iter().all(|limit| limit.allowance.amount != UNLIMITED);
        let amount = if way == 0 && is_bounded && self.random.bool() { u64::MAX } else { amount };
        (request.cost, request.tokens, request.spend) = (Some(amount), amount, Money(amount));
        let agent = self.random.choice([None, Some("x"), Some("y"), Some("z")]).unwrap();
        request.attributes.extend(agent.map(|agent| (Attribute::named("agent"), agent.into())));
        let [ours, theirs] = &self.limiters;
        let (expected, found) = match way {
            0 => (ours.dry_run(&request).await, theirs.dry_run(&request).await),
            1 => (ours.precheck(&request).await, theirs.precheck(&request).await),
            _ => {
                let Admission { decision, ticket } = ours.admit(&request).await;
                let admission = theirs.admit(&request).await;
                self.tickets.extend((!ticket.is_empty()).then_some([ticket, admission.ticket]));
                (decision, admission.decision)
            }
        };
        assert_eq!(
            essence(&found),
            essence(&expected),
            "at {}: {:?}",
            expected.now,
            expected.checks[0].terms
        );
        self.outcomes[usize::from(expected.is_admitted())] += 1;
        let is_reset = self.random.u8(..60) == 0;
        for (limiter, decision) in [(ours, &expected), (theirs, &found)] {
            let check = &decision.checks[0];
            // An edit that changes nothing makes the node ask the store again, rather than repeat a refusal.
            limiter.free_slot(check.limit, check.terms.subject, 0).await.unwrap();
            if is_reset {
                limiter.reset(check.limit, check.terms.subject).await.unwrap();
            }
        }
    }

    fn end_one(&mut self) {
        let tickets = match self.receipts.pop_if(|_| self.random.bool()) {
            Some([ours, theirs]) => [self.limiters[0].resume(ours), self.limiters[1].resume(theirs)],
            None if self.tickets.is_empty() => return,
            None => self.tickets.swap_remove(self.random.usize(..self.tickets.len())),
        };
        if self.is_alone() && self.random.u8(..5) == 0 {
            let until = self.time.now() + Span::from_seconds(self.random.u64(..30));
            return self.receipts.push(tickets.map(|ticket| ticket.detach(until).unwrap()));
        }
        let status = self.random.choice([200, 401, 500]).unwrap();
        let used = self.random.u64(..=self.scale) * self.random.choice([1, 3, 30]).unwrap();
        let settlement = Settlement {
            usage: Usage { input: used, ..Usage::default() },
            spend: Money(used),
            is_measured: true,
        };
        let is_settled = self.random.u8(..5) > 0;
        for mut ticket in tickets {
            ticket.answered(status);
            if is_settled {
                ticket.settle(settlement);
            }
        }
    }

    fn move_clock(&mut self) {
        while !self.is_alone() && !self.tickets.is_empty() {
            self.end_one();
        }
        let pace = [SECOND / 10, 3 * SECOND, 40 * SECOND, 20 * 86_400 * SECOND][self.seed as usize % 4];
        let step = Span::from_micros(self.random.u64(..pace));
        if self.is_alone() && self.random.u8(..6) == 0 {
            self.time.set((self.time.now() - step).max(self.latest - Span::from_seconds(5)));
        } else {
            self.time.set(self.time.now() + step);
            self.latest = self.latest.max(self.time.now());
        }
    }

    async fn reload(&mut self) {
        let mut shape = self.random.fork();
        let text;
        (text, self.scale) = policy(&self.kinds, &mut shape, &mut self.random);
        println!("{}", text.split_once("[limits]").unwrap().1);
        for limiter in &mut self.limiters {
            *limiter = limiter.with_policy(self.place.policy(&text)).await.unwrap();
        }
    }
}

async fn compare(place: fn() -> Place, kinds: impl Fn(&mut Rng) -> Vec<usize>) {
    let (mut refused, mut admitted) = (0, 0);
    for seed in seeds() {
        let outcomes = Run::new(place(), seed, kinds(&mut Rng::with_seed(seed))).await.play().await;
        (refused, admitted) = (refused + outcomes[0], admitted + outcomes[1]);
    }
    assert!(refused > 20 && admitted > 20, "{refused} refused and {admitted} admitted show nothing");
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn each_counter_is_the_same_in_lua_and_rust() {
    for kind in 0..KINDS {
        compare(single, |_| vec![kind]).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn stacked_limits_are_the_same_in_lua_and_rust() {
    let several = |random: &mut Rng| {
        let mut kinds: Vec<_> = (0..KINDS).collect();
        random.shuffle(&mut kinds);
        kinds[..random.usize(2..=4)].to_vec()
    };
    compare(single, several).await;
    compare(cluster, several).await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn the_largest_cost_and_settlement_are_ruled_alike() {
    let policy = "[limits]
        bucket = { requests = 20, window = '1s', burst = 40 }
        budget = { spend = '1 EUR', window = 'day' }";
    for place in [Place::memory(), single()] {
        let rig = Rig::new(place, policy).await;
        assert_eq!(status(&rig.admit("a", |request| request.cost = Some(u64::MAX)).await.decision), 403);
        rig.hold("a", "0.1")
            .await
            .ticket
            .settle(Settlement { spend: Money(u64::MAX), ..Settlement::nothing() });
        assert_eq!(status(&rig.hold("a", "0.1").await.decision), 429);
    }
}
