//! Normalises a few rows with ../rms_norm.mlir, and checks the result.

use std::ffi::{c_void, CStr};
use std::mem::size_of_val;
use std::ptr::null_mut;

#[allow(dead_code, non_camel_case_types)]
mod kernels {
    include!(concat!(env!("OUT_DIR"), "/rms_norm.rs"));
}

extern "C" {
    fn cuInit(flags: u32) -> i32;
    fn cuDevicePrimaryCtxRetain(context: *mut *mut c_void, device: i32) -> i32;
    fn cuCtxSetCurrent(context: *mut c_void) -> i32;
    fn cuMemAlloc_v2(address: *mut *mut c_void, bytes: usize) -> i32;
    fn cuMemcpyHtoD_v2(to: *mut c_void, from: *const c_void, bytes: usize) -> i32;
    fn cuMemcpyDtoH_v2(to: *mut c_void, from: *const c_void, bytes: usize) -> i32;
}

const ROWS: usize = 4;
const WIDTH: usize = 5120;

/// Exact for the numbers used here.
fn bf16(value: f32) -> u16 {
    (value.to_bits() >> 16) as u16
}

unsafe fn upload<T>(data: &[T]) -> *mut c_void {
    let (mut address, bytes) = (null_mut(), size_of_val(data));
    assert_eq!(cuMemAlloc_v2(&mut address, bytes), 0);
    assert_eq!(cuMemcpyHtoD_v2(address, data.as_ptr().cast(), bytes), 0);
    address
}

fn main() {
    // A row of equal numbers normalises to ones, which leaves the weight.
    let x: Vec<u16> = (0..ROWS * WIDTH)
        .map(|i| bf16((1 + i / WIDTH) as f32))
        .collect();
    let w: Vec<f32> = (0..WIDTH).map(|i| (i % 100) as f32).collect();
    let mut y = vec![0u16; ROWS * WIDTH];

    unsafe {
        let mut context = null_mut();
        assert_eq!(cuInit(0), 0, "the CUDA driver does not start");
        assert_eq!(cuDevicePrimaryCtxRetain(&mut context, 0), 0);
        assert_eq!(cuCtxSetCurrent(context), 0);
        let (device_x, device_w, device_y) = (upload(&x), upload(&w), upload(&y));

        let launch = kernels::kiln_launch::default();
        let status = kernels::rms_norm(&launch, device_x, device_w.cast(), device_y, ROWS as i64);
        assert_eq!(
            status,
            0,
            "{:?}",
            CStr::from_ptr(kernels::rms_norm_last_error())
        );
        let bytes = size_of_val(&y[..]);
        assert_eq!(cuMemcpyDtoH_v2(y.as_mut_ptr().cast(), device_y, bytes), 0);
    }

    let wrong = (0..y.len()).filter(|&i| y[i] != bf16(w[i % WIDTH])).count();
    println!("{wrong} of {} values are wrong", y.len());
    assert_eq!(wrong, 0);
}
