//! A status follows from a fault's cause, never from its words, and each caller is told its own names.

use std::path::Path;

use tpusim::{Array, ErrorKind, Limits, Model, Options};

use crate::support::{ENDLESS, ROOT, Scratch};

/// The inputs take 256KiB each, enough to send their product to a worker thread. The product takes 16GiB.
const OUTER_PRODUCT: &str = "a = Placeholder() dtype=f32 shape=<65536,1>
    b = Placeholder() dtype=f32 shape=<1,65536>
    y = MatMul(a, b)";

#[test]
fn an_assert_that_quotes_a_limit_has_failed() {
    let scratch = Scratch::new();
    let words = "over the limit of 16GiB (--max-tensor-size raises it)";
    let model = format!(
        "no = Const() value=pred<>(false)
         text = Const() value=string<>({words:?})
         check = Assert(no, text)"
    );
    scratch.write("model", &model);
    scratch.run("run model --target check").expect(1, &[words]);
}

#[test]
fn a_limit_that_a_worker_meets_is_a_refusal_in_the_callers_words() {
    let scratch = Scratch::new();
    scratch.write("model", OUTER_PRODUCT);
    scratch.run("run model --threads 2 --max-tensor-size 1MiB").expect(2, &["`y`", "(--max-tensor-size raises it)"]);

    let mut options = Options::default();
    (options.threads, options.limits) = (Some(2), Limits::default().max_tensor_size(1 << 20));
    let error = Model::from_bytes(OUTER_PRODUCT).unwrap().run(&options).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(error.to_string().contains("(Limits::max_tensor_size raises it)"), "{error}");
}

#[test]
fn a_rust_caller_is_told_the_names_of_its_fields() {
    let refusal = |model: &str, set: fn(&mut Options)| {
        let mut options = Options::default();
        set(&mut options);
        Model::from_bytes(model).unwrap().run(&options).unwrap_err().to_string()
    };
    assert_eq!(refusal(ENDLESS, |options| options.steps = 0), "Options::steps must be at least 1");
    assert_eq!(
        refusal(OUTER_PRODUCT, |options| options.feed("a", Array::new(&[1 << 16, 1], &vec![0_f32; 1 << 16]).unwrap())),
        "no feed for `b`; add `Options::feed(\"b\", ...)`, or give no feed at all to fill the inputs from Options::seed"
    );
    let model = Model::load("models/hand-wired/model.pbtxt").unwrap();
    let notes = model.run(&Options::default()).unwrap().report.notes;
    assert!(notes.iter().any(|note| note.ends_with("filled from Options::seed = 0.")), "{notes:?}");
}

/// The lines that spell a flag. Comments, tests and cargo's own flags don't count.
fn flags_in(source: &str) -> Vec<&str> {
    let flag = regex::Regex::new(r"[^-\w]--[a-z]{2}").unwrap();
    let lines = source.split("#[cfg(test)]\nmod tests {").next().unwrap().lines().map(str::trim);
    let is_exempt = |line: &str| line.starts_with("//") || line.contains("cargo ");
    lines.filter(|line| !is_exempt(line) && flag.is_match(line)).collect()
}

#[test]
fn only_the_command_line_spells_a_flag() {
    assert_eq!(flags_in("// --seed\nbail!(\"lower --steps\");"), ["bail!(\"lower --steps\");"]);
    let files = ["src", "sim", "python/src"].into_iter().flat_map(|it| walkdir::WalkDir::new(Path::new(ROOT).join(it)));
    for file in files.map(|entry| entry.unwrap().into_path()) {
        let path = file.strip_prefix(ROOT).unwrap();
        let is_source = path.extension().is_some_and(|ending| ending == "rs" || ending == "js");
        let is_test = path.iter().any(|part| part == "tests" || part == "tests.rs");
        let may_spell = ["src/cli", "src/main.rs", "src/settings/wording.rs"].iter().any(|it| path.starts_with(it));
        if is_source && !is_test && !may_spell {
            let source = std::fs::read_to_string(&file).unwrap();
            assert_eq!(flags_in(&source), [""; 0], "{} should name a `Setting`", path.display());
        }
    }
}
