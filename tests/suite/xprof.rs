//! Where profiles go. The Python tests have XProf read them.

use std::fs;

use crate::support::{ENDLESS, Scratch};

fn runs(scratch: &Scratch) -> Vec<String> {
    let folders = scratch.path("logs/plugins/profile").read_dir().unwrap();
    let mut names = Vec::from_iter(folders.map(|folder| folder.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

#[test]
fn each_profile_is_a_new_run_beside_the_summaries() {
    let scratch = Scratch::new();
    for command in ["run", "bench --steps 2"] {
        scratch.run(&format!("{command} models/mlp-host-step --xprof logs --output-dir logs")).expect(0, &["Step"]);
    }
    fs::remove_dir_all(scratch.path("logs/plugins/profile/tpusim_0001")).unwrap();
    scratch.run("verify models/mlp-host-step --xprof logs").expect(0, &["No difference"]);
    assert_eq!(runs(&scratch), ["tpusim_0002", "tpusim_0003"]);
}

#[test]
fn a_folder_that_wont_do_is_found_before_the_run() {
    let scratch = Scratch::new();
    scratch.write("model.hlo", ENDLESS);
    scratch.copy("models/mlp-host-step", "saved");
    for (line, words) in [
        ("model.hlo --xprof model.hlo", "can't write over an input"),
        ("saved --xprof saved/variables", "can't write over an input"),
        ("model.hlo --xprof saved/saved_model.pb", "can't write in"),
        ("model.hlo --xprof -", "takes a folder"),
        ("model.hlo --json logs --xprof logs", "two outputs"),
    ] {
        scratch.run_under("ulimit -t 60", &format!("run {line}")).expect(2, &[words]);
    }
    assert_eq!(scratch.names(), ["model.hlo", "saved"]);
    assert!(!scratch.path("saved/variables/plugins").exists());
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_leaves_no_run() {
    let scratch = Scratch::new();
    let ended = scratch.run_under("trap '' XFSZ; ulimit -f 0", "run models/mlp-host-step --xprof logs");
    ended.expect(2, &["can't write", "tpusim.xplane.pb"]);
    assert!(runs(&scratch).is_empty());
}
