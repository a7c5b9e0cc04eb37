//! The table of functions that JAX is handed.

use std::ffi::c_int;

use super::abi::{Sized, function};
use super::errors::{ErrorCode, Failure};
use super::layouts::LayoutFunctions;
use super::profiler::Profiling;
use super::{buffers, callbacks, devices, errors, executables};

/// The table's version. Claiming a later one would make JAX read past its end.
const VERSION: [c_int; 2] = [0, 90];
const SLOT_COUNT: usize = 128;
/// In the order of that version, and without `PJRT_`.
const SLOTS: &str = "\
    Error_Destroy Error_Message Error_GetCode Plugin_Initialize Plugin_Attributes Event_Destroy Event_IsReady \
    Event_Error Event_Await Event_OnReady Client_Create Client_Destroy Client_PlatformName Client_ProcessIndex \
    Client_PlatformVersion Client_Devices Client_AddressableDevices Client_LookupDevice \
    Client_LookupAddressableDevice Client_AddressableMemories Client_Compile Client_DefaultDeviceAssignment \
    Client_BufferFromHostBuffer DeviceDescription_Id DeviceDescription_ProcessIndex DeviceDescription_Attributes \
    DeviceDescription_Kind DeviceDescription_DebugString DeviceDescription_ToString Device_GetDescription \
    Device_IsAddressable Device_LocalHardwareId Device_AddressableMemories Device_DefaultMemory \
    Device_MemoryStats Memory_Id Memory_Kind Memory_DebugString Memory_ToString Memory_AddressableByDevices \
    Executable_Destroy Executable_Name Executable_NumReplicas Executable_NumPartitions Executable_NumOutputs \
    Executable_SizeOfGeneratedCodeInBytes Executable_GetCostAnalysis Executable_OutputMemoryKinds \
    Executable_OptimizedProgram Executable_Serialize LoadedExecutable_Destroy LoadedExecutable_GetExecutable \
    LoadedExecutable_AddressableDevices LoadedExecutable_Delete LoadedExecutable_IsDeleted \
    LoadedExecutable_Execute Executable_DeserializeAndLoad LoadedExecutable_Fingerprint Buffer_Destroy \
    Buffer_ElementType Buffer_Dimensions Buffer_UnpaddedDimensions Buffer_DynamicDimensionIndices \
    Buffer_GetMemoryLayout Buffer_OnDeviceSizeInBytes Buffer_Device Buffer_Memory Buffer_Delete Buffer_IsDeleted \
    Buffer_CopyToDevice Buffer_ToHostBuffer Buffer_IsOnCpu Buffer_ReadyEvent Buffer_UnsafePointer \
    Buffer_IncreaseExternalReferenceCount Buffer_DecreaseExternalReferenceCount \
    Buffer_OpaqueDeviceMemoryDataPointer CopyToDeviceStream_Destroy CopyToDeviceStream_AddChunk \
    CopyToDeviceStream_TotalBytes CopyToDeviceStream_GranuleSize CopyToDeviceStream_CurrentBytes \
    TopologyDescription_Create TopologyDescription_Destroy TopologyDescription_PlatformName \
    TopologyDescription_PlatformVersion TopologyDescription_GetDeviceDescriptions TopologyDescription_Serialize \
    TopologyDescription_Attributes Compile Executable_OutputElementTypes Executable_OutputDimensions \
    Buffer_CopyToMemory Client_CreateViewOfDeviceBuffer Executable_Fingerprint Client_TopologyDescription \
    Executable_GetCompiledMemoryStats Memory_Kind_Id ExecuteContext_Create ExecuteContext_Destroy \
    Buffer_CopyRawToHost AsyncHostToDeviceTransferManager_Destroy AsyncHostToDeviceTransferManager_TransferData \
    Client_CreateBuffersForAsyncHostToDevice AsyncHostToDeviceTransferManager_RetrieveBuffer \
    AsyncHostToDeviceTransferManager_Device AsyncHostToDeviceTransferManager_BufferCount \
    AsyncHostToDeviceTransferManager_BufferSize AsyncHostToDeviceTransferManager_SetBufferError \
    AsyncHostToDeviceTransferManager_AddMetadata Client_DmaMap Client_DmaUnmap Client_CreateUninitializedBuffer \
    Client_UpdateGlobalProcessInfo TopologyDescription_Deserialize Client_CreateAliasBuffer \
    Client_FulfillAliasBuffer LoadedExecutable_GetDeviceAssignment Client_CreateErrorBuffer \
    AsyncHostToDeviceTransferManager_TransferLiteral Buffer_CopyRawToHostFuture Device_PoisonExecution \
    Device_CreateAsyncTrackingEvent AsyncTrackingEvent_Destroy Executable_GetCompileOptions \
    Buffer_DonateWithControlDependency Event_Create Event_Set";

#[repr(C)]
pub struct Table {
    version: Sized<[c_int; 2]>,
    functions: [usize; SLOT_COUNT],
}

impl Table {
    pub fn new() -> Sized<Table> {
        let unimplemented =
            function!((), |()| Err(Failure::new(ErrorCode::Unimplemented, "tpusim's plug-in lacks this")));
        let mut table = Table { version: Sized::new(VERSION), functions: [unimplemented; SLOT_COUNT] };
        for fill in [errors::fill, devices::fill, buffers::fill, executables::fill, callbacks::fill] {
            fill(&mut table);
        }
        Sized::new(table).extended_by(LayoutFunctions::new()).extended_by(Profiling::new())
    }

    pub fn set(&mut self, name: &str, function: usize) {
        self.functions[SLOTS.split_whitespace().position(|slot| slot == name).expect("it is a slot")] = function;
    }

    pub fn do_nothing_for(&mut self, names: &[&str]) {
        names.iter().for_each(|name| self.set(name, function!((), |()| Ok(()))));
    }
}
