//! Streams a run to disk as a Perfetto trace. The field numbers are those of Perfetto's `TracePacket`.

use std::io::{self, Write};

use prost::Message;
use rustc_hash::FxHashMap;
use tpusim_hlo::Module;
use tpusim_machine::{Activity, Flight, Notice, Observer, Span, Time};

use super::tracks::{FlightEnd, Group, Row, Standstill, row};

#[derive(Message)]
struct TraceMessage {
    #[prost(message, optional, tag = 1)]
    packet: Option<Packet>,
}

#[derive(Message)]
struct Packet {
    #[prost(uint64, optional, tag = 8)]
    timestamp: Option<u64>,
    #[prost(uint32, tag = 10)]
    sequence: u32,
    #[prost(message, optional, tag = 11)]
    event: Option<Event>,
    #[prost(message, optional, tag = 60)]
    track: Option<Descriptor>,
}

#[derive(Message)]
struct Descriptor {
    #[prost(uint64, tag = 1)]
    uuid: u64,
    #[prost(string, tag = 2)]
    name: String,
    #[prost(uint64, optional, tag = 5)]
    parent: Option<u64>,
    #[prost(int32, optional, tag = 11)]
    order_of_children: Option<i32>,
    #[prost(int32, optional, tag = 12)]
    rank: Option<i32>,
}

#[derive(Message)]
struct Event {
    #[prost(int32, tag = 9)]
    phase: i32,
    #[prost(uint64, tag = 11)]
    track: u64,
    #[prost(string, optional, tag = 22)]
    category: Option<String>,
    #[prost(string, optional, tag = 23)]
    name: Option<String>,
    #[prost(fixed64, optional, tag = 47)]
    flow_begun: Option<u64>,
    #[prost(fixed64, optional, tag = 48)]
    flow_ended: Option<u64>,
}

const BEGIN: i32 = 1;
const END: i32 = 2;
const INSTANT: i32 = 3;
const BY_RANK: i32 = 3;

pub(crate) struct PerfettoWriter<W> {
    sink: W,
    /// After a failure nothing more is written.
    status: io::Result<()>,
    /// It holds the groups, which the viewer would otherwise sort by name: core 10 before core 2.
    root: Option<u64>,
    groups: FxHashMap<Group, u64>,
    /// Slices of one track must not overlap, so a row has as many lanes as it needs: each a track, and when it is free.
    rows: FxHashMap<Row, Vec<(u64, Time)>>,
    /// By core: the track of the program that it runs.
    running: FxHashMap<usize, u64>,
    ids: u64,
    /// The trace begins with the first step, not with what initializes the model.
    origin: Option<Time>,
    end: Time,
}

impl<W: Write> PerfettoWriter<W> {
    pub fn new(sink: W) -> PerfettoWriter<W> {
        PerfettoWriter {
            sink,
            status: Ok(()),
            root: None,
            groups: FxHashMap::default(),
            rows: FxHashMap::default(),
            running: FxHashMap::default(),
            ids: 0,
            origin: None,
            end: Time::ZERO,
        }
    }

    /// A fault is marked where the trace ends.
    pub fn finish(mut self, fault: Option<&str>) -> io::Result<W> {
        if let Some(fault) = fault {
            let track = self.lane((Group::Runtime, "fault".into()), Time::MAX, Time::ZERO);
            self.event(self.end, Event { phase: INSTANT, track, name: Some(fault.into()), ..Event::default() });
        }
        self.status.map(|()| self.sink)
    }

    fn write(&mut self, packet: Packet) {
        if self.status.is_ok() {
            self.status =
                self.sink.write_all(&TraceMessage { packet: Some(Packet { sequence: 1, ..packet }) }.encode_to_vec());
        }
    }

    fn new_id(&mut self) -> u64 {
        self.ids += 1;
        self.ids
    }

    fn new_track(&mut self, track: Descriptor) -> u64 {
        let uuid = self.new_id();
        self.write(Packet { track: Some(Descriptor { uuid, ..track }), ..Packet::default() });
        uuid
    }

    fn new_group(&mut self, group: Group) -> u64 {
        let root = Descriptor { name: "tpusim".into(), order_of_children: Some(BY_RANK), ..Descriptor::default() };
        self.root = self.root.or_else(|| Some(self.new_track(root)));
        let rank = match group {
            Group::Runtime => 0,
            Group::Core(core) => 1 + core,
            Group::Host(host) => 1 + Module::MAX_CORES + host,
        };
        let (name, rank) = (group.to_string(), Some(rank as i32));
        self.new_track(Descriptor { name, parent: self.root, rank, ..Descriptor::default() })
    }

    fn lane(&mut self, row: Row, start: Time, end: Time) -> u64 {
        let lanes = self.rows.entry(row.clone()).or_default();
        if let Some((uuid, free)) = lanes.iter_mut().rev().find(|(_, free)| *free <= start) {
            *free = end;
            return *uuid;
        }
        let parent = self.groups.get(&row.0).copied().unwrap_or_else(|| self.new_group(row.0));
        self.groups.insert(row.0, parent);
        let uuid =
            self.new_track(Descriptor { name: row.1.to_string(), parent: Some(parent), ..Descriptor::default() });
        self.rows.entry(row).or_default().push((uuid, end));
        uuid
    }

    fn event(&mut self, at: Time, event: Event) {
        let timestamp = Some((at - *self.origin.get_or_insert(at)).ps() / 1000);
        self.write(Packet { timestamp, event: Some(event), ..Packet::default() });
    }

    fn end_program(&mut self, core: usize, at: Time) {
        if let Some(track) = self.running.remove(&core) {
            self.event(at, Event { phase: END, track, ..Event::default() });
        }
    }

    fn slice(&mut self, row: Row, start: Time, end: Time, category: &str, name: &str) {
        let track = self.lane(row, start, end);
        let (category, name) = (Some(category.into()), Some(name.into()));
        self.event(start, Event { phase: BEGIN, track, category, name, ..Event::default() });
        self.event(end, Event { phase: END, track, ..Event::default() });
    }
}

impl<W: Write + Send + 'static> Observer for PerfettoWriter<W> {
    fn span(&mut self, span: &Span<'_>) {
        // A queue shows as the gap that an arrow crosses.
        if span.activity != Activity::Queue {
            self.slice(row(span.track, span.activity), span.start, span.end, span.activity.name(), span.label);
        }
    }

    fn flight(&mut self, flight: &Flight<'_>) {
        let flow = Some(self.new_id());
        for end in FlightEnd::both(flight) {
            let (track, category) = (self.lane(end.row, Time::MAX, Time::ZERO), Some(end.verb.into()));
            let (flow_begun, flow_ended) = if end.is_sender { (flow, None) } else { (None, flow) };
            let name = Some(format!("{} {} ({} B)", end.verb, flight.channel.key, flight.bytes));
            self.event(end.at, Event { phase: INSTANT, track, category, name, flow_begun, flow_ended });
        }
    }

    fn notice(&mut self, notice: &Notice<'_>) {
        match *notice {
            Notice::ProgramBegins { name, core, at, .. } => {
                let track = self.lane((Group::Core(core), "programs".into()), Time::MAX, Time::ZERO);
                let (category, name) = (Some("program".into()), Some(name.into()));
                self.running.insert(core, track);
                self.event(at, Event { phase: BEGIN, track, category, name, ..Event::default() });
            }
            Notice::ProgramEnds { core, at } => self.end_program(core, at),
            Notice::Aborting(aftermath) => {
                for Standstill { row, name, start, end } in Standstill::all(aftermath) {
                    self.slice(row, start, end, Activity::Stall.name(), &name);
                }
                let end = aftermath.tally.end;
                Vec::from_iter(self.running.keys().copied()).into_iter().for_each(|core| self.end_program(core, end));
            }
            _ => {}
        }
    }

    fn step(&mut self, start: Time, end: Time, _: Option<tpusim_machine::SpanId>) {
        self.end = end;
        self.slice((Group::Runtime, "steps".into()), start, end, "step", "step");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::Job;
    use crate::{Model, Options};

    #[derive(Message)]
    struct Whole {
        #[prost(message, repeated, tag = 1)]
        packets: Vec<Packet>,
    }

    #[test]
    fn slices_pair_up_and_each_transfer_has_an_arrow() {
        let model = Model::load("models/token-stream/model.hlo").unwrap();
        let job = Job::prepare(&model.loaded, &Options::default()).unwrap();
        let (mut simulation, report) =
            job.run(job.setup.conditions(), vec![Box::new(PerfettoWriter::new(Vec::new()))], &mut ());
        let writer: PerfettoWriter<Vec<u8>> = simulation.session.machine.take_observer().unwrap();
        let packets = Whole::decode(&writer.finish(None).unwrap()[..]).unwrap().packets;

        let (mut tracks, mut open, mut flows, mut arrows) = (Vec::new(), FxHashMap::default(), FxHashMap::default(), 0);
        for packet in &packets {
            tracks.extend(packet.track.as_ref().map(|track| track.uuid));
            let (Some(event), Some(at)) = (&packet.event, packet.timestamp) else { continue };
            assert!(tracks.contains(&event.track));
            match (event.phase, event.flow_begun, event.flow_ended) {
                (BEGIN, ..) => assert!(open.insert(event.track, at).is_none()),
                (END, ..) => assert!(open.remove(&event.track).unwrap() <= at),
                (_, Some(flow), _) => assert!(flows.insert(flow, at).is_none()),
                (_, _, flow) => arrows += u64::from(flows.remove(&flow.unwrap()).unwrap() < at),
            }
        }
        assert!(open.is_empty() && flows.is_empty() && arrows > 0);
        assert_eq!(arrows, report.channels.iter().map(|channel| channel.count).sum::<u64>());
    }
}
