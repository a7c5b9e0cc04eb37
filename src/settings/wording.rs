//! The library's settings, as flags.

use tpusim_tensor::setting::{Setting, Value};

/// The [`Wording`](crate::settings::Wording) of the command line.
pub fn as_flag(setting: Setting, value: Option<Value<'_>>) -> String {
    let flag = match setting {
        Setting::FeedsOfAnyKind => "--feed or --feeds".into(),
        Setting::Fetches => "--fetch".into(),
        Setting::Targets => "--target".into(),
        Setting::Inits => "--init".into(),
        Setting::Run => "tpusim run".into(),
        Setting::WholeAnswer => "--json".into(),
        Setting::WholeInspection => "tpusim inspect --json".into(),
        _ => format!("--{}", setting.name().replace('_', "-")),
    };
    match value {
        None => flag,
        Some(Value::On) => format!("{flag} on"),
        Some(Value::Number(number)) => format!("{flag} {number}"),
        Some(Value::Text(word) | Value::Choice(word)) => format!("{flag} {word}"),
        Some(Value::Entry(name)) if setting == Setting::Feed => format!("{flag} {name}=FILE.npy"),
        Some(Value::Entry(name)) => format!("{flag} {name}=N"),
    }
}
