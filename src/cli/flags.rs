//! The flags that several commands share: one row for each of the library's settings.

use std::ffi::{OsStr, OsString};

use clap::builder::{OsStringValueParser, PossibleValue, TypedValueParser};
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

use crate::Settings;
use crate::settings::{Given, Setting, as_flag};

/// Which commands have a flag.
pub(super) mod kind {
    /// All that loading and rewriting depend on.
    pub const MODEL: u8 = 1;
    /// What to run of a model.
    pub const INTERFACE: u8 = 2;
    /// How to simulate it, and where the report goes.
    pub const SIMULATION: u8 = 4;
    pub const LIMITS: u8 = 8;
    /// Where the outputs go.
    pub const OUTPUTS: u8 = 16;
    /// The devices that a script sees, and what is done to its programs.
    pub const SLICE: u8 = 32;
    pub const RUN: u8 = MODEL | INTERFACE | SIMULATION | LIMITS | OUTPUTS;
}

struct Flag {
    setting: Setting,
    kind: u8,
    heading: &'static str,
    takes: Takes,
    help: &'static str,
}

/// Each with the name of its value. One with `|` lists the choices.
#[derive(Clone, Copy)]
enum Takes {
    Nothing,
    One(&'static str),
    /// One, with the value that it has if it is not given.
    Default(&'static str, &'static str),
    Repeated(&'static str),
    CommaList(&'static str),
}

const fn flag(setting: Setting, (kind, heading): (u8, &'static str), takes: Takes, help: &'static str) -> Flag {
    Flag { setting, kind, heading, takes, help }
}

#[rustfmt::skip]
const FLAGS: &[Flag] = {
    use Setting::*;
    use Takes::{CommaList, Default, Nothing, One, Repeated};
    let (model, interface) = ((kind::MODEL, "Model"), (kind::INTERFACE, "Inputs and outputs"));
    let (simulation, files, limits) = ((kind::SIMULATION, "Simulation"), (kind::SIMULATION, "Files"), (kind::LIMITS, "Limits"));
    &[
        flag(Tags, model, CommaList("A,B"), "Which of a SavedModel's graphs to take, such as serve,tpu"),
        flag(SoftPlacement, model, One("on|off"),
            "Move ops that a TPU can't run to the host [default: as each cluster allows]"),
        flag(Bridge, model, One("graph|mlir"),
            "Which of TensorFlow's bridges to follow [default: graph, or mlir where soft placement has to move an op]"),
        flag(SkipPasses, model, CommaList("A,B"), "Leave out passes that a run can do without, such as head-tail"),
        flag(AutoCluster, (kind::INTERFACE, "Model"), Nothing,
            "Put what a TPU can run of a model without a cluster into one"),

        flag(Feed, interface, Repeated("NAME=FILE.npy"),
            "An input; repeatable. Without any feed, inputs are filled from --seed"),
        flag(Feeds, interface, Repeated("FILE.npz"), "Inputs, by the names of the arrays; repeatable"),
        flag(Fetches, interface, Repeated("NAME"),
            "An output, as node or node:1; repeatable [default: the signature's outputs, else the graph's sinks]"),
        flag(Targets, interface, Repeated("NODE"), "A node to run for its effects; repeatable"),
        flag(Inits, interface, Repeated("NODE"), "A node to run once before the first step; repeatable, in order"),
        flag(Signature, interface, One("KEY"), "A SavedModel's signature [default: serving_default]"),

        flag(Chip, simulation, Default("NAME|FILE.toml", "v6e"),
            "v2, v3, v4, v5e, v5p, v6e, v7x, a name of JAX's or Cloud's such as v5litepod-8, or a chip file"),
        flag(Cores, (kind::SLICE, "Simulation"), One("N"), "The devices that the script sees [default: 8]"),
        flag(Topology, simulation, One("XxYxZ"),
            "The chips along each axis of a slice, such as 4x4x8 or 16x16 [default: the smallest that holds the cores]"),
        flag(Slices, simulation, Default("N", "1"), "Equal slices that share the cores, and meet over the data-centre network"),
        flag(Optimize, (kind::SLICE, "Simulation"), Nothing,
            "Make the transfers of a TensorFlow script's clusters cheaper, as `tpusim optimize` does"),
        flag(Steps, (kind::OUTPUTS, "Simulation"), One("N"), "Each step gets the same feeds, and variables carry over"),
        flag(Numerics, simulation, Default("exact|tpu", "exact"),
            "How products round: as on a CPU, or as in the matrix unit"),
        flag(TimingOnly, simulation, Nothing, "Compute only the values that steer control flow and shapes"),
        flag(Trips, simulation, Repeated("LOOP=N"),
            "With --timing-only: the trips of a loop that data steers, which then needs no values; repeatable"),
        flag(HostLatency, simulation, One("TIME"), "The host link's fixed latency each way, such as 40us"),
        flag(HostBandwidth, simulation, One("RATE"), "The host link's bandwidth each way, such as 25GB/s"),
        flag(HostThreads, simulation, One("N"), "The modeled threads of each host"),
        flag(HostTime, simulation, Default("modeled|measured", "modeled"),
            "Whether host ops take a modeled time, or the time that they take on this computer"),
        flag(Jitter, simulation, Nothing, "Add seeded noise, with the measured spread, to the host's fixed costs"),
        flag(Schedule, simulation, One("SEED"),
            "Take the legal order of events that this seed picks, as `verify --schedules` does; times then mean nothing"),
        flag(Seed, simulation, Default("N", "0"), "For inputs that are not fed, random ops and jitter"),
        flag(Threads, simulation, One("N"), "Real threads; results don't depend on it [default: one for each processor]"),

        flag(OutputDir, (kind::OUTPUTS, "Files"), One("DIR"),
            "Where ops such as summary writers may write [default: nowhere]"),
        flag(Out, (kind::OUTPUTS, "Files"), One("FILE.npz"), "Write the outputs"),
        flag(Json, files, One("FILE"), "Write the report; with -, it is alone on standard output"),
        flag(Trace, files, One("FILE"), "Write a trace for ui.perfetto.dev; after a fault, up to the fault"),
        flag(Html, files, One("FILE"), "Write a one-page report with a timeline; after a fault, with its explanation"),
        flag(Xprof, files, One("DIR"), "Add a profile to this folder, for `xprof DIR` or TensorBoard"),

        flag(MaxTime, (kind::SIMULATION, "Limits"), One("TIME"),
            "Stop after this much real time, such as 30s, and report the run so far"),
        flag(MaxNesting, limits, Default("N", "256"),
            "How deep calls, branches and loops may nest in a cluster or in HLO; 2000 at most"),
        flag(MaxCallDepth, limits, Default("N", "10000"), "How deep the host's calls may go"),
        flag(MaxCopies, limits, Default("N", "4000000"), "The nodes that inlining, cloning or replicating may make"),
        flag(MaxTensorSize, limits, Default("SIZE", "16GiB"), "The size of one tensor whose values are computed"),
        flag(MaxSteeringSize, limits, Default("SIZE", "1GiB"),
            "With --timing-only: the size of one tensor that steers, and of all made-up inputs that do"),
        flag(MaxCores, limits, Default("N", "65536"), "The cores of one cluster or HLO module"),
        flag(MaxDecompressed, limits, Default("SIZE", "1GiB"), "What a compressed file or a pipe may give"),
    ]
};

impl Flag {
    fn arg(&'static self) -> Arg {
        let long = as_flag(self.setting, None).trim_start_matches('-').to_owned();
        let arg = Arg::new(self.setting.name()).long(long).help(self.help).help_heading(self.heading);
        let (name, action) = match self.takes {
            Takes::Nothing => return arg.action(ArgAction::SetTrue),
            Takes::One(name) | Takes::Default(name, _) => (name, ArgAction::Set),
            Takes::Repeated(name) | Takes::CommaList(name) => (name, ArgAction::Append),
        };
        let parser = SettingParser { setting: self.setting, name };
        let arg = arg.action(action).value_name(name).value_parser(parser).hide_possible_values(true);
        match self.takes {
            Takes::Default(_, default) => arg.default_value(default),
            Takes::CommaList(_) => arg.value_delimiter(','),
            _ => arg.allow_negative_numbers(self.setting == Setting::Steps),
        }
    }
}

/// Tries a value on settings of its own, so that clap words the error.
#[derive(Clone)]
struct SettingParser {
    setting: Setting,
    name: &'static str,
}

impl TypedValueParser for SettingParser {
    type Value = OsString;

    fn parse_ref(&self, command: &Command, arg: Option<&Arg>, value: &OsStr) -> Result<OsString, clap::Error> {
        let setting = self.setting;
        let check = move |value: OsString| Settings::default().set(setting, Given::Text(&value)).map(|()| value);
        OsStringValueParser::new().try_map(check).parse_ref(command, arg, value)
    }

    /// For completions.
    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        let is_choice = self.name.chars().all(|letter| letter.is_ascii_lowercase() || letter == '|');
        is_choice.then(|| Box::new(self.name.split('|').map(PossibleValue::new)) as _)
    }
}

/// The flags of these [kinds](kind), as the settings that they make.
pub(super) struct Flags<const KINDS: u8>(pub Settings);

fn flags_of(kinds: u8) -> impl Iterator<Item = &'static Flag> {
    FLAGS.iter().filter(move |flag| flag.kind & kinds != 0)
}

/// The ids of the flags of these kinds, for clap's rules.
pub(super) fn ids(kinds: u8) -> impl Iterator<Item = String> {
    flags_of(kinds).map(|flag| flag.setting.name())
}

impl<const KINDS: u8> Args for Flags<KINDS> {
    fn augment_args(command: Command) -> Command {
        command.args(flags_of(KINDS).map(Flag::arg))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const KINDS: u8> FromArgMatches for Flags<KINDS> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Flags(Settings::default());
        flags.0.options.is_interrupted = super::signals::has_come;
        flags.update_from_arg_matches(matches).map(|()| flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        for flag in flags_of(KINDS) {
            let id = flag.setting.name();
            let values: Vec<Given> = match flag.takes {
                Takes::Nothing => vec![Given::Switch(matches.get_flag(&id))],
                _ => matches.get_many::<OsString>(&id).into_iter().flatten().map(|text| Given::Text(text)).collect(),
            };
            let conflict = |why| clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, why);
            values.into_iter().try_for_each(|given| self.0.set(flag.setting, given)).map_err(conflict)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_setting_has_one_flag_with_the_librarys_default() {
        assert_eq!(Vec::from_iter(FLAGS.iter().map(|flag| flag.setting)), Settings::ALL);
        let matches = Flags::<{ u8::MAX }>::augment_args(Command::new("tpusim")).get_matches_from(["tpusim"]);
        let mut flags = Flags::<{ u8::MAX }>(Settings::default());
        flags.update_from_arg_matches(&matches).unwrap();
        assert_eq!(format!("{:?}", flags.0.options.limits), format!("{:?}", Settings::default().options.limits));
        assert_eq!((flags.0.options.chip, flags.0.options.seed), (crate::Options::default().chip, 0));
    }
}
