//! A stand-in for NVML: two sm_90 GPUs on buses 0x13 and 0x23, with four links to each other, two
//! to a hidden NVSwitch, one that is down, and ten C2C links.

const NOT_SUPPORTED: i32 = 3;

fn address(info: &mut [u8; 68], bus: usize) -> i32 {
    info[36..53].copy_from_slice(format!("00000000:{bus:02X}:00.0\0").as_bytes());
    0
}

macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {
        $(#[unsafe(no_mangle)] extern "C" fn $name($($argument: $type),*) -> i32 $body)*
    };
}

// A device's handle is its bus.
export! {
    fn nvmlInit_v2() { 0 }
    fn nvmlShutdown() { 0 }
    fn nvmlDeviceGetCount_v2(count: &mut u32) { *count = 2; 0 }
    fn nvmlDeviceGetHandleByIndex_v2(index: u32, gpu: &mut usize) { *gpu = [0x13, 0x23][index as usize]; 0 }
    fn nvmlDeviceGetPciInfo_v3(gpu: usize, info: &mut [u8; 68]) { address(info, gpu) }
    fn nvmlDeviceGetCudaComputeCapability(_gpu: usize, major: &mut i32, minor: &mut i32) { (*major, *minor) = (9, 0); 0 }
    fn nvmlDeviceGetMaxPcieLinkGeneration(_gpu: usize, generation: &mut u32) { *generation = 5; 0 }
    fn nvmlDeviceGetMaxPcieLinkWidth(_gpu: usize, lanes: &mut u32) { *lanes = 16; 0 }
    fn nvmlDeviceGetNvLinkState(_gpu: usize, link: u32, active: &mut u32) {
        if link > 6 { NOT_SUPPORTED } else { *active = u32::from(link < 6); 0 }
    }
    fn nvmlDeviceGetNvLinkCapability(_gpu: usize, _link: u32, _which: u32, has: &mut u32) { *has = 1; 0 }
    fn nvmlDeviceGetNvLinkRemotePciInfo_v2(gpu: usize, link: u32, info: &mut [u8; 68]) {
        if link < 4 { address(info, 0x13 + 0x23 - gpu) } else { NOT_SUPPORTED }
    }
    fn nvmlDeviceGetFieldValues(_gpu: usize, _count: i32, value: &mut [u32; 10]) {
        value[8] = match value[0] { 170 => 10, 171 => 1, 172 => 45_000, _ => return NOT_SUPPORTED };
        0
    }
}
