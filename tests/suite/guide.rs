//! Runs the commands of the guide and the README, and holds the output that they show to the real one.

use crate::support::Scratch;

/// Each `$ tpusim ...` line, and the lines after it up to the next command or the end of its block. `...` omits lines.
/// The Python tests run `exec`.
fn check(page: &str) {
    let (scratch, text) = (Scratch::new(), std::fs::read_to_string(page).unwrap());
    let sessions: Vec<&str> = text.split("\n$ tpusim ").skip(1).filter(|it| !it.starts_with("exec")).collect();
    assert!(!sessions.is_empty());
    for session in sessions {
        let (command, shown) = session.split("\n```").next().unwrap().split_once('\n').unwrap_or((session, ""));
        let shown: Vec<&str> = shown.lines().filter(|&line| line != "...").collect();
        scratch.run(command).expect(0, &shown);
    }
}

#[test]
fn the_guide_shows_what_its_commands_print() {
    check("docs/guide.md");
}

#[test]
fn the_readme_shows_what_its_commands_print() {
    check("README.md");
}

#[test]
fn packing_gains_what_the_example_that_is_packed_by_hand_does() {
    let scratch = Scratch::new();
    scratch
        .run("optimize models/layer-statistics/separate -o fast --tolerance 0 --trials 1")
        .expect(0, &["(pack-values)"]);
    let [packed, by_hand] =
        ["fast", "models/layer-statistics/packed"].map(|it| scratch.report(&format!("run {it}")).step_ns);
    assert!((packed - by_hand).abs() < 0.01 * by_hand, "{packed} ns against {by_hand} ns");
}
