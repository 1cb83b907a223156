//! The automorphisms of a coloured graph, by nauty.

use std::{
    ffi::{c_int, c_void},
    ptr, slice,
};

/// Mirrors `covey_search` in shim/nauty/automorphisms.c.
#[repr(C)]
struct RawSearch {
    context: *mut c_void,
    found: unsafe extern "C" fn(*mut c_void, *const u32, usize),
    goes_on: unsafe extern "C" fn(*mut c_void) -> bool,
}

unsafe extern "C" {
    fn covey_automorphisms(
        vertices: c_int,
        starts: *mut usize,
        degrees: *mut c_int,
        neighbours: *mut u32,
        edges: usize,
        order: *mut u32,
        continues: *mut c_int,
        orbits: *mut c_int,
        search: &RawSearch,
    );
}

pub trait AutomorphismSearch {
    /// Takes a generator of the group, as the image of each vertex.
    fn found(&mut self, permutation: &[u32]);
    /// Asked at every node of the search. The generators of a search that is ended still hold.
    fn goes_on(&mut self) -> bool;
}

/// Vertices are numbered from 0, and have the given colours. No edge may be a loop, or be given twice.
/// Panics if an edge names a vertex that the graph lacks.
pub fn find_automorphisms<S: AutomorphismSearch>(colours: &[u64], edges: &[[u32; 2]], search: &mut S) {
    unsafe extern "C" fn found<S: AutomorphismSearch>(
        context: *mut c_void,
        permutation: *const u32,
        size: usize,
    ) {
        // SAFETY: `context` is the search that is borrowed below, and nauty passes `size` vertices.
        unsafe { (*context.cast::<S>()).found(slice::from_raw_parts(permutation, size)) }
    }
    unsafe extern "C" fn goes_on<S: AutomorphismSearch>(context: *mut c_void) -> bool {
        // SAFETY: as in `found`.
        unsafe { (*context.cast::<S>()).goes_on() }
    }
    let vertices = c_int::try_from(colours.len()).expect("a graph that fits nauty");
    if vertices == 0 {
        return;
    }
    let mut degrees = vec![0; colours.len()];
    edges.as_flattened().iter().for_each(|vertex| degrees[*vertex as usize] += 1);
    let ends = degrees.iter().scan(0, |end, degree| (*end += *degree as usize, Some(*end)).1);
    let (mut starts, mut neighbours) = (Vec::from_iter(ends), vec![0; 2 * edges.len()]);
    for (from, to) in edges.iter().flat_map(|&[a, b]| [(a, b), (b, a)]) {
        starts[from as usize] -= 1;
        neighbours[starts[from as usize]] = to;
    }
    let mut order = Vec::from_iter(0..vertices as u32);
    order.sort_by_key(|vertex| colours[*vertex as usize]);
    let is_same = |pair: &[u32]| c_int::from(colours[pair[0] as usize] == colours[pair[1] as usize]);
    let (mut continues, mut orbits) =
        (Vec::from_iter(order.windows(2).map(is_same).chain([0])), vec![0; colours.len()]);
    let search =
        RawSearch { context: ptr::from_mut(search).cast(), found: found::<S>, goes_on: goes_on::<S> };
    // SAFETY: the arrays have the sizes that nauty expects, and every vertex in them has been used as an index above.
    unsafe {
        covey_automorphisms(
            vertices,
            starts.as_mut_ptr(),
            degrees.as_mut_ptr(),
            neighbours.as_mut_ptr(),
            neighbours.len(),
            order.as_mut_ptr(),
            continues.as_mut_ptr(),
            orbits.as_mut_ptr(),
            &search,
        );
    }
}
