//! A pool that reuses an idle block only for a request of the same size and kind.
//!
//!   rustc -O --edition 2021 --crate-type cdylib examples/native/exact.rs -o libexact.so
//!   allocbench compare -a ./libexact.so

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int, c_void};

const AB_ABI: u32 = 1;
const AB_OK: c_int = 0;
const AB_ERROR: c_int = 3;

#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    nbytes: u64,
    alignment: u64,
    scope: u32,
    stream: u32,
    width: u32,
    height: u32,
    format: u32,
    texel: u32,
}

#[repr(C)]
pub struct Placement {
    block: u64,
    offset: u64,
    nbytes: u64,
    cookie: u64,
}

#[repr(C)]
pub struct Device {
    capacity: u64,
    max_block_bytes: u64,
    max_width: u32,
    max_height: u32,
    alloc: unsafe extern "C" fn(*mut Device, &Request, &mut u64) -> c_int,
    free: unsafe extern "C" fn(*mut Device, u64),
    host: unsafe extern "C" fn(*mut Device, u64) -> *mut c_void,
    explain: unsafe extern "C" fn(*mut Device, *const c_char),
}

/// `ab_policy`. A panic cannot leave an `extern "C"` function: it aborts, and costs the row.
#[repr(C)]
pub struct Policy {
    abi: u32,
    create: unsafe extern "C" fn(*mut Device, *const c_char, &mut *mut Pool) -> c_int,
    alloc: unsafe extern "C" fn(&mut Pool, &Request, &mut Placement) -> c_int,
    free: extern "C" fn(&mut Pool, &Placement),
    trim: unsafe extern "C" fn(&mut Pool),
    destroy: extern "C" fn(Box<Pool>),
}

pub struct Pool {
    device: *mut Device,
    /// Each kind of request has a list in `idle`, whose index is the placement's cookie.
    kinds: BTreeMap<Request, usize>,
    idle: Vec<Vec<u64>>,
}

unsafe extern "C" fn create(
    device: *mut Device,
    params: *const c_char,
    pool: &mut *mut Pool,
) -> c_int {
    if *params != 0 {
        ((*device).explain)(device, b"it has no settings\0".as_ptr().cast());
        return AB_ERROR;
    }
    *pool = Box::into_raw(Box::new(Pool {
        device,
        kinds: BTreeMap::new(),
        idle: Vec::new(),
    }));
    AB_OK
}

unsafe extern "C" fn alloc(pool: &mut Pool, request: &Request, placement: &mut Placement) -> c_int {
    let next = pool.kinds.len();
    let kind = *pool
        .kinds
        .entry(Request {
            alignment: 1,
            stream: 0,
            ..*request
        })
        .or_insert(next);
    pool.idle.resize(pool.kinds.len(), Vec::new());
    *placement = Placement {
        block: 0,
        offset: 0,
        nbytes: request.nbytes,
        cookie: kind as u64,
    };
    match pool.idle[kind].pop() {
        Some(block) => {
            placement.block = block;
            AB_OK
        }
        None => ((*pool.device).alloc)(pool.device, request, &mut placement.block),
    }
}

extern "C" fn free(pool: &mut Pool, placement: &Placement) {
    pool.idle[placement.cookie as usize].push(placement.block);
}

unsafe extern "C" fn trim(pool: &mut Pool) {
    for block in pool.idle.iter_mut().flat_map(|blocks| blocks.drain(..)) {
        ((*pool.device).free)(pool.device, block);
    }
}

extern "C" fn destroy(_pool: Box<Pool>) {}

#[no_mangle]
pub extern "C" fn allocbench_policy() -> &'static Policy {
    &Policy {
        abi: AB_ABI,
        create,
        alloc,
        free,
        trim,
        destroy,
    }
}
