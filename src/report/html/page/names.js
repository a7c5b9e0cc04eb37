// Finds the user's names for the machine's. Keys and instructions are unique only within their program.

class Names {
  constructor({ report, timeline }) {
    this.timeline = timeline;
    this.trips = new Map();
    for (const trip of report.trips) {
      for (const key of trip.keys) this.trips.set(key, [...(this.trips.get(key) ?? []), trip]);
    }
    this.ops = grouped(report.ops, (op) => op.name);
    const byTime = costliest(report.programs, (program) => program.time_ns);
    this.programColors = new Map(byTime.map((program, rank) => [program.name, PALETTE[rank] ?? OTHER_COLOR]));
  }

  static within(program, namesakes = []) {
    return namesakes.find((it) => it.program === program) ?? (namesakes.length === 1 ? namesakes[0] : undefined);
  }

  // A collective's origin is the op that needs it, and would pass for that op.
  static opTitle(op) {
    return op.bound === "links" ? op.name : op.origin || op.name;
  }

  trip(key, program) {
    return Names.within(program, this.trips.get(key));
  }

  op(name, program) {
    return Names.within(program, this.ops.get(name));
  }

  // JAX's keys are bare numbers, which mean nothing without their callback.
  channel(key, program) {
    if (!/^\d+$/.test(key)) return key;
    const trip = this.trip(key, program);
    return trip && !trip.keys.includes(trip.name) ? `${trip.name}, channel ${key}` : `channel ${key}`;
  }

  tripTitle(trip) {
    return trip.keys.includes(trip.name) ? this.channel(trip.name, trip.program) : trip.name;
  }

  programColor(name) {
    return this.programColors.get(name) ?? OTHER_COLOR;
  }

  // The text and the program of one of the timeline's labels.
  label(number) {
    const [text, program] = this.timeline.labels[number];
    return { text: this.timeline.texts[text], program: this.timeline.texts[program] };
  }

  // What a block is called, and what else there is to say of it.
  block(kind, label) {
    const { text, program } = this.label(label);
    if (kind === "program" || kind === "launch") return { title: text, details: [] };
    if (kind === "idle") return { title: fileAndLine(text), details: [text] };
    const trip = kind !== "compute" && this.trip(text, program);
    if (trip) return { title: this.tripTitle(trip), details: [`channel ${text}`, trip.source] };
    const op = kind !== "host_work" && this.op(text, program);
    if (op) return { title: Names.opTitle(op), details: [op.origin, `${op.name} in ${op.program}`, op.source] };
    return { title: text || KINDS[kind].name, details: [] };
  }
}
