//! Padding, buffer reuse and the state of loops.

use super::*;

fn peak(changes: &[&str], header: &str, body: &str) -> u64 {
    compiled(changes, header, body).memory.peak_bytes
}

/// The sizes are those that the TPU compiler gives to parameters.
#[test]
fn arrays_pad_as_little_as_tiles_allow() {
    for (chip, shape, bytes) in [
        ("v4", "f32[]", 512),
        ("v3", "f32[3]", 1024),
        ("v4", "bf16[3]", 512),
        ("v4", "f32[200]", 4 * 256),
        ("v4", "f32[1500]", 4 * 2048),
        ("v4", "f32[0,7]", 0),
        ("v4", "f32[20,300]", 4 * 24 * 384),
        ("v4", "f32[300,20]", 4 * 24 * 384),
        ("v4", "f32[3,300]", 4 * 4 * 384),
        ("v4", "f32[1,300]", 4 * 384),
        ("v3", "f32[1,300]", 4 * 2 * 384),
        ("v4", "f32[1,1]", 512),
        ("v4", "bf16[1,256]", 2 * 2 * 256),
        ("v4", "f32[32,224,224,3]", 4 * 32 * 3 * 224 * 256),
        ("v4", "bf16[128,56,56,64]", 2 * 128 * 56 * 56 * 64),
        ("v4", "f32[300,20]{1,0:T(8,128)}", 4 * 304 * 128),
        ("v4", "pred[128]{0:T(128)E(32)}", 4 * 128),
        ("v4", "f32[<=128]{0:T(128)L(1024)M(64)}", 4 * 1024 + 64),
    ] {
        let module = tpusim_hlo::parse(&format!("HloModule m\nENTRY e {{ ROOT x = {shape} parameter(0) }}")).unwrap();
        let array = module.entry().result_shape().as_array().unwrap();
        assert_eq!(Chip::builtin(chip).unwrap().padded_bytes(array), bytes, "{shape} on {chip}");
    }
}

const CHAIN: &str = "x = SQ parameter(0)
    a = SQ dot(x, x), MATMUL
    b = SQ dot(a, x), MATMUL
    c = SQ dot(b, x), MATMUL
    ROOT d = SQ dot(c, x), MATMUL";

#[test]
fn temporaries_share_room_with_each_other_and_with_the_result() {
    // `a` borrows the result's buffer, and so would `b` if it were not live with `a`; then `b` and `c` overlap.
    let memory = compiled(&[], "", CHAIN).memory;
    assert_eq!(memory.peak_bytes, 4 * 4 * MIB);
    let names: Vec<&str> = memory.largest.iter().map(|(name, _)| name.as_str()).collect();
    assert_eq!(names, ["x", "d", "b", "c"]);
    let course = memory.course.iter().map(|it| (it.fullest.as_str(), it.temporaries.peak_bytes / (4 * MIB)));
    assert_eq!(Vec::from_iter(course), [("a", 0), ("b", 1), ("c", 2), ("d", 1)]);
}

#[test]
fn what_stays_on_the_chip_takes_no_hbm() {
    assert_eq!(peak(&["memory.resident_mib = 9"], "", CHAIN), 2 * 4 * MIB);
    let private_memories = ["memory.resident_mib = 9", "core.count = 2", "core.megacore = true"];
    assert_eq!(peak(&private_memories, "", CHAIN), 4 * 4 * MIB);
}

const UPDATE: &str = "x = SQ parameter(0)\n rows = f32[8,1024] parameter(1)\n zero = s32[] constant(0)
    ROOT y = SQ dynamic-update-slice(x, rows, zero, zero)";

#[test]
fn a_donated_argument_is_updated_in_place() {
    let donated = compiled(&[], ", input_output_alias={ {}: (0, {}, may-alias) }", UPDATE);
    assert_eq!(timed(&donated, "main"), [("y", 2 * 32, Unit::Hbm)]);
    assert_eq!(donated.memory.peak_bytes, 4 * MIB + 32_768);
    let kept = compiled(&[], "", UPDATE);
    assert_eq!(timed(&kept, "main"), [("y", 2 * PASS + 32, Unit::Hbm)]);
    assert_eq!(kept.memory.peak_bytes, 8 * MIB + 32_768);
}

#[test]
fn a_donor_goes_to_a_result_of_its_size() {
    let body = "x = SQ parameter(0)  y = f32[512,1024] parameter(1)  a = SQ negate(x)  b = SQ abs(x)
                ROOT both = (SQ, SQ) tuple(a, b)";
    assert_eq!(peak(&[], "", body), 14 * MIB);
    assert_eq!(peak(&[], ", buffer_donor={ (0, {}), (1, {}) }", body), 10 * MIB);
}

#[test]
fn the_header_gives_the_tiles_of_arguments_and_results() {
    let header = ", entry_computation_layout={(f32[1024,8]{1,0:T(8,128)})->f32[1024,8]{1,0}}";
    let body = "x = f32[1024,8]{1,0} parameter(0)  ROOT y = f32[1024,8]{1,0} negate(x)";
    assert_eq!(peak(&[], header, body), 4 * 1024 * (128 + 8));
}

#[test]
fn what_compiled_text_keeps_on_the_host_crosses_the_link_and_takes_no_hbm() {
    let body = "x = SQ parameter(0)  ROOT y = SQ{1,0:S(5)} copy(x)";
    let compiled = compiled(&[], ", is_scheduled=true", body);
    let nanoseconds = (4 * MIB) as f64 / chip(&[]).host.to_host.bytes_per_second * 1e9;
    assert_eq!(timed(&compiled, "main"), [("y", nanoseconds as u64, Unit::Links)]);
    assert_eq!(compiled.memory.peak_bytes, 4 * MIB);
}

#[test]
fn a_loop_works_in_its_state() {
    let header = "
        more {
            state = (s32[], SQ, SQ) parameter(0)
            i = s32[] get-tuple-element(state), index=0
            end = s32[] constant(128)
            ROOT less = pred[] compare(i, end), direction=LT
        }
        turn {
            state = (s32[], SQ, SQ) parameter(0)
            i = s32[] get-tuple-element(state), index=0
            source = SQ get-tuple-element(state), index=1
            target = SQ get-tuple-element(state), index=2
            rows = f32[8,1024] dynamic-slice(source, i, i), dynamic_slice_sizes={8,1024}
            filled = SQ dynamic-update-slice(target, rows, i, i)
            one = s32[] constant(1)
            next = s32[] add(i, one)
            ROOT after = (s32[], SQ, SQ) tuple(next, source, filled)
        }";
    let body = "x = SQ parameter(0)
        first = s32[] constant(0)
        zero = f32[] constant(0)
        zeros = SQ broadcast(zero), dimensions={}
        before = (s32[], SQ, SQ) tuple(first, x, zeros)
        loop = (s32[], SQ, SQ) while(before), condition=more, body=turn
        ROOT result = SQ get-tuple-element(loop), index=2";
    let compiled = compiled(&[], header, body);
    assert_eq!(timed(&compiled, "turn"), [("filled", 2 * 32, Unit::Hbm)]);
    assert_eq!(compiled.memory.peak_bytes, 2 * 4 * MIB);
}

#[test]
fn only_the_hungrier_branch_counts() {
    let header = "
        light {
            x = SQ parameter(0)
            ROOT y = SQ negate(x)
        }
        heavy {
            x = SQ parameter(0)
            a = SQ dot(x, x), MATMUL
            ROOT y = SQ dot(a, x), MATMUL
        }";
    let body = "x = SQ parameter(0)\n which = s32[] parameter(1)
        ROOT y = SQ conditional(which, x, x, x), branch_computations={heavy, light, heavy}";
    assert_eq!(peak(&[], header, body), 3 * 4 * MIB + 512);
}

#[test]
fn a_loop_over_blocks_keeps_its_scores_in_the_window() {
    let header = "
        more { state = (pred[], f32[1024,128]) parameter(0)  ROOT again = pred[] get-tuple-element(state), index=0 }
        attend {
            state = (pred[], f32[1024,128]) parameter(0)
            scores = SQ dot(state#1, state#1), lhs_contracting_dims={1}, rhs_contracting_dims={1}
            mixed = f32[1024,128] dot(scores, state#1), MATMUL  ROOT next = tuple(state#0, mixed)
        }";
    let body = "x = (pred[], f32[1024,128]) parameter(0)  ROOT y = while(x), condition=more, body=attend";
    let [roomy, tight] = ["memory.window_mib = 8", "memory.window_mib = 2"].map(|it| compiled(&[it], header, body));
    assert_eq!(tight.memory.peak_bytes - roomy.memory.peak_bytes, 4 * MIB);
}
