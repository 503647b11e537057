//! Functions that a program might well try, and that are not emulated. They report that and return
//! an error, where a missing symbol would make a loader such as cudarc panic.

use crate::fault;

/// In the C calling convention, a function may ignore its arguments without declaring them.
macro_rules! lacking {
    ($($name:ident)*) => {
        entry_points! {
            super::cu_result;
            $(fn $name(_) { Err(fault::unsupported(stringify!($name))) })*
        }
    };
}

lacking! {
    cuCtxCreate_v2 cuCtxCreate_v3 cuCtxCreate_v4 cuCtxDestroy_v2 cuCtxEnablePeerAccess
    cuCtxGetLimit cuCtxGetStreamPriorityRange cuCtxSetFlags cuCtxSetLimit
    cuDeviceGetDefaultMemPool cuDeviceGetUuid cuDeviceGetUuid_v2 cuDevicePrimaryCtxReset_v2
    cuFuncSetCacheConfig cuGetProcAddress_v2
    cuGraphAddDependencies cuGraphAddDependencies_v2 cuGraphAddHostNode
    cuGraphExecUpdate_v2 cuGraphInstantiateWithParams
    cuLaunchCooperativeKernel
    cuMemAllocAsync cuMemAllocManaged cuMemFreeAsync cuMemHostRegister_v2 cuMemHostUnregister
    cuModuleGetGlobal_v2 cuModuleLoad
    cuOccupancyMaxActiveBlocksPerMultiprocessor cuOccupancyMaxPotentialBlockSize
    cuStreamAddCallback cuStreamGetCaptureInfo_v3
}
