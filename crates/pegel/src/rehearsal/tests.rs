use super::*;

/// For calls of (arrival, duration) in seconds: when each was decided and whether it was admitted, in that order.
fn decided(policy: &str, calls: &[(u64, u64)]) -> Vec<(u64, bool)> {
    let mut rehearsal = Rehearsal::new(policy.parse().unwrap()).unwrap();
    let mut seen = Vec::new();
    let mut observe = |outcome: Outcome<'_>| {
        seen.push((outcome.decision.now.seconds() - 600, outcome.decision.is_admitted()))
    };
    for &(arrival, duration) in calls {
        let (time, duration_us) = (Timestamp::from_seconds(600 + arrival), Some(duration * 1_000_000));
        rehearsal.play(&Call { time, path: "/".into(), duration_us, ..Call::default() }, &mut observe);
    }
    rehearsal.drain(&mut observe);
    seen
}

#[test]
fn a_call_keeps_its_place_for_its_duration() {
    let seen = decided("limits.a = { concurrent = 1 }", &[(0, 100), (99, 0), (100, 0), (100, 0)]);
    assert_eq!(seen, [(0, true), (99, false), (100, true), (100, true)]);
}

#[test]
fn calls_queue_for_a_bucket_until_their_wait_is_over() {
    let policy = "limits.a = { requests = 1, window = '10s', burst = 1, wait = '25s' }";
    assert_eq!(decided(policy, &[(0, 0); 4]), [(0, true), (10, true), (20, true), (20, false)]);
}

#[test]
fn a_freed_place_goes_to_the_line_before_a_newcomer() {
    let policy = "limits.a = { concurrent = 1, wait = '5s' }";
    assert_eq!(decided(policy, &[(0, 3), (1, 60), (3, 0)]), [(0, true), (3, true), (8, false)]);
}

#[test]
fn a_caller_without_a_credential_does_not_queue() {
    let policy = "identity.required = true\nlimits.a = { requests = 1, window = '1s', wait = '5s' }";
    assert_eq!(decided(policy, &[(0, 0); 2]), [(0, false); 2]);
}
