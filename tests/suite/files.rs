//! Output files appear whole or not at all, and a path that won't do is found before the run.

use crate::support::{ENDLESS, Scratch, program};

#[test]
fn a_failed_run_leaves_older_files_alone() {
    let scratch = Scratch::new();
    let model = std::fs::read_to_string("models/hand-wired/model.pbtxt").unwrap();
    // The core now waits for the answer before it asks.
    let model =
        model.replace(r#" input: "^ask""#, "").replace(r#"input: "square""#, r#"input: "square" input: "^answer""#);
    scratch.write("model.pbtxt", &model);
    scratch.write("report.json", "older");
    scratch
        .run("run model.pbtxt --json report.json --out y.npz --trace trace --xprof logs --html page.html")
        .expect(3, &["deadlock", "`scale`"]);
    assert_eq!(scratch.read("report.json"), "older");
    assert!(!scratch.path("y.npz").exists());
    assert!(scratch.read("page.html").contains("deadlock"));
    for timeline in ["trace", "logs/plugins/profile/tpusim_0001/tpusim.xplane.pb"] {
        let names = String::from_utf8_lossy(&std::fs::read(scratch.path(timeline)).unwrap()).into_owned();
        assert!(names.contains("deadlock") && names.contains("still waits for scale"), "{timeline}");
    }
}

/// Each command, with each flag that names a file to write.
fn writers() -> impl Iterator<Item = String> {
    let flags = ["run --out", "run --json", "run --trace", "run --html", "bench --steps 2 --csv", "verify --json"];
    flags.into_iter().chain(["inspect --json", "rewrite -o"]).map(String::from)
}

#[test]
fn an_unwritable_path_is_found_before_the_run() {
    let scratch = Scratch::new();
    scratch.write("model.hlo", ENDLESS);
    for writer in writers() {
        for path in ["absent/file", "model.hlo/file", "."] {
            scratch.run_under("ulimit -t 60", &format!("{writer} {path} model.hlo")).expect(2, &["can't write", path]);
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_named_and_leaves_the_older_file() {
    let scratch = Scratch::new();
    scratch.write("file", "older");
    for writer in writers() {
        // With the signal ignored, a write beyond the limit fails as one to a full disk does.
        let ended = scratch.run_under("trap '' XFSZ; ulimit -f 0", &format!("{writer} file models/mlp-host-step"));
        ended.expect(2, &["can't write file"]);
        assert_eq!(scratch.read("file"), "older", "{writer}");
        assert_eq!(scratch.path(".").read_dir().unwrap().count(), 1, "{writer}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_standard_output_is_an_error_and_the_files_are_still_written() {
    let scratch = Scratch::new();
    let model = "models/hand-wired/model.pbtxt";
    let lines =
        [format!("inspect {model} --json"), format!("run {model} --json report.json"), format!("verify {model}")];
    for line in lines.iter().map(String::as_str).chain(["chips", "--help", "completions bash"]) {
        scratch.run_under("exec > /dev/full", line).expect(2, &["can't write standard output"]);
    }
    assert_eq!(scratch.names(), ["report.json"]);
}

#[test]
fn json_on_standard_output_is_alone_there() {
    let (scratch, model) = (Scratch::new(), &format!("{}/models/cnn-training", crate::support::ROOT));
    for line in
        ["run --json -", "bench --steps 2 --json -", "verify --trials 1 --json -", "inspect --json -", "inspect --json"]
    {
        let mut command = program();
        command.args(line.split(' ')).arg(model).current_dir(scratch.path("."));
        let output = command.output().unwrap();
        assert!(output.status.success(), "{line}");
        assert_eq!(serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap()["format"], 1, "{line}");

        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert!(command.stdout(writer).output().unwrap().status.success(), "{line}");
    }
    scratch.run("inspect --json inspection.json models/cnn-training").expect(0, &["Signatures"]);
    assert_eq!(scratch.names(), ["inspection.json"]);
}
