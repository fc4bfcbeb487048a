//! The commands that need no running gateway.

use crate::harness::{Setup, assert_contains};

#[tokio::test]
async fn bad_usage_exits_with_2_and_suggests_what_was_meant() {
    Setup::empty().run(&["completion", "bash"]).await.expect(2).expect_error("'completions'");
}

#[tokio::test]
async fn completions_know_the_options() {
    assert_contains(&Setup::empty().run(&["completions", "bash"]).await.expect(0).stdout, "--config");
}
