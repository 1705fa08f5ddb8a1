//! Puts text and bytes into one of DuckDB's vectors.
//!
//! When memory runs out, the usual call throws a C++ exception, which would abort the process. These return an error.

use std::ptr::null_mut;

use duckdb::core::DataChunkHandle;
use duckdb::ffi::{duckdb_data_chunk_get_vector, duckdb_vector, duckdb_vector_get_data};
use libduckdb_sys::v2::DUCKDB_V2_ERROR::DUCKDB_V2_ERROR_NONE;
use libduckdb_sys::v2::{
    duckdb_v2_arena_allocate, duckdb_v2_arena_handle, duckdb_v2_bytes, duckdb_v2_vector_get_arena,
};

use super::engine::NO_ROOM;

pub(super) struct Strings {
    vector: duckdb_vector,
    slots: *mut duckdb_v2_bytes,
    /// Null until a value is too long for its slot.
    arena: duckdb_v2_arena_handle,
}

impl Strings {
    /// # Safety
    /// The chunk must have that column, and outlive the result.
    pub unsafe fn of(chunk: &DataChunkHandle, column: usize) -> Self {
        // SAFETY: as the caller promises.
        unsafe {
            let vector = duckdb_data_chunk_get_vector(chunk.get_ptr(), column as u64);
            Self { vector, slots: duckdb_vector_get_data(vector).cast(), arena: null_mut() }
        }
    }

    /// # Safety
    /// The column must be of the type `varchar` or `blob`, and `row` within its capacity.
    pub unsafe fn put(&mut self, row: usize, bytes: &[u8]) -> Result<(), &'static str> {
        let length = u32::try_from(bytes.len()).map_err(|_| "a value is longer than DuckDB's 4 GB")?;
        // SAFETY: both versions of the C API have a pointer to the same object as a vector's handle. A slot's unused
        // bytes have to be zero, and the arena's memory lasts as long as the vector's values.
        unsafe {
            let mut slot: duckdb_v2_bytes = std::mem::zeroed();
            slot.value.inlined.length = length;
            let inlined = &mut slot.value.inlined.inlined;
            let count = bytes.len().min(inlined.len());
            inlined[..count].copy_from_slice(bytemuck::cast_slice(&bytes[..count]));
            if count < bytes.len() {
                let mut copy = null_mut();
                let has_arena = !self.arena.is_null()
                    || duckdb_v2_vector_get_arena(self.vector.cast(), &mut self.arena, null_mut())
                        == DUCKDB_V2_ERROR_NONE;
                if !has_arena
                    || duckdb_v2_arena_allocate(self.arena, length.into(), &mut copy, null_mut())
                        != DUCKDB_V2_ERROR_NONE
                {
                    return Err(NO_ROOM);
                }
                copy.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
                // The first four bytes stay beside it.
                slot.value.pointer.ptr = copy.cast();
            }
            self.slots.add(row).write(slot);
        }
        Ok(())
    }
}
