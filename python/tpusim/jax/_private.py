"""The private names of JAX and jaxlib that tpusim uses, apart from those of Pallas."""

import jax

try:
    from jax._src import callback, config, core, debugging, op_shardings, pjit, sharding_impls, xla_bridge
    from jax._src.interpreters import mlir, pxla
    from jaxlib import _hlo, _jax, _profiler, _xla, xla_client
    from jaxlib.mlir import ir
    from jaxlib.mlir.dialects import stablehlo

    ArrayImpl = xla_client.ArrayImpl
    CompileOptions = xla_client.CompileOptions
    DeviceAssignment = xla_client.DeviceAssignment
    DeviceList = _jax.DeviceList
    EvalTrace = core.EvalTrace
    GSPMDSharding = sharding_impls.GSPMDSharding
    HloModule = _hlo.HloModule
    HloPrintOptions = _hlo.HloPrintOptions
    HloSharding = xla_client.HloSharding
    LoweringParameters = mlir.LoweringParameters
    ModuleContext = mlir.ModuleContext
    XlaComputation = _hlo.XlaComputation
    backend_factories = xla_bridge._backend_factories
    batched_device_put = xla_client.batched_device_put
    block_indices = op_shardings.op_sharding_to_indices
    callback_rules = {
        callback.pure_callback_p: callback.pure_callback_lowering,
        callback.io_callback_p: callback.io_callback_lowering,
        debugging.debug_callback_p: debugging.debug_callback_lowering,
    }
    clear_xla_transform = _xla.clear_xla_transform
    deserialize_portable_artifact = stablehlo.deserialize_portable_artifact
    hlo_module_from_text = _hlo.hlo_module_from_text
    hlo_to_stablehlo = _jax.mlir.hlo_to_stablehlo
    jit_p = pjit.jit_p
    make_cpu_client = xla_client.make_cpu_client
    make_ir_context = mlir.make_ir_context
    module_to_bytecode = mlir.module_to_bytecode
    module_to_computation = _jax.mlir.mlir_module_to_xla_computation
    recover_user_shardings = pxla.maybe_recover_user_shardings
    register_lowering = mlir.register_lowering
    register_plugin = xla_bridge.register_plugin
    register_plugin_profiler = _profiler.register_plugin_profiler
    register_xla_transform = _xla.register_xla_transform
    set_current_trace = core.set_current_trace
    trace_context = config.trace_context
except (ImportError, AttributeError) as error:
    raise ImportError(
        f"JAX {jax.__version__} lacks a private name that tpusim needs ({error}); "
        "install JAX 0.10 or 0.12, or a newer tpusim"
    ) from error

__all__ = ["ir"]
