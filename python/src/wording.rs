//! The library's settings, as keywords.

use tpusim::settings::{Setting, Value, with_wording};

/// Runs `work` so that its messages name keywords.
pub fn in_python<T>(work: impl FnOnce() -> T) -> T {
    with_wording(as_keyword, work)
}

fn as_keyword(setting: Setting, value: Option<Value<'_>>) -> String {
    let keyword = match setting {
        Setting::Run => return "tpusim.run".into(),
        Setting::WholeAnswer => return "to_dict()".into(),
        Setting::WholeInspection => return "tpusim.inspect(...).to_dict()".into(),
        Setting::TimingOnly | Setting::AutoCluster | Setting::Optimize | Setting::Jitter => {
            return format!("{}=True", setting.name());
        }
        Setting::Feed | Setting::FeedsOfAnyKind => "feeds".into(),
        _ => setting.name(),
    };
    match value {
        None => format!("{keyword}="),
        Some(Value::On) => format!("{keyword}=True"),
        Some(Value::Number(number)) => format!("{keyword}={number}"),
        Some(Value::Text(word) | Value::Choice(word)) => format!("{keyword}={word:?}"),
        Some(Value::Entry(name)) => format!("{keyword}={{{name:?}: ...}}"),
    }
}
