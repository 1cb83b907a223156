//! Refusing a marked function whose result could depend on more than its arguments, or that could change more.

use std::collections::BTreeSet;

use crate::{
    Refusal,
    names::{Names, identifier},
    pragma::MARKER,
    program::{MISPLACED, Program, Symbol, SymbolId},
};

/// The functions of the C library that a task may call, beside those of `math.h`, `complex.h` and `ctype.h`.
const HARMLESS: &str = "abort abs aligned_alloc alloca atof atoi atol atoll bsearch calloc div free labs ldiv llabs lldiv \
    malloc memchr memcmp memcpy memmove memset posix_memalign qsort rand_r realloc erand48 nrand48 jrand48 snprintf sprintf sscanf \
    strcasecmp strcat strchr strcmp strcpy strcspn strdup strlen strncasecmp strncat strncmp strncpy strndup strnlen strpbrk \
    strrchr strspn strstr strtod strtof strtok_r strtol strtold strtoll strtoul strtoull vsnprintf \
    __assert_fail __errno_location";

fn is_harmless(name: &str, header: &str) -> bool {
    ["math", "complex", "ctype", "intrin", "byteswap"].iter().any(|part| header.contains(part))
        || HARMLESS.split(' ').any(|it| it == name)
}

/// Returns the functions that tasks may run, and the constants that these read.
pub(crate) fn check<'a>(program: &Program<'a>) -> Result<BTreeSet<SymbolId<'a>>, Refusal> {
    let mut reached = BTreeSet::new();
    for (index, file) in program.0.iter().enumerate() {
        for marked in
            file.symbols.values().flat_map(|symbol| &symbol.body).flat_map(|(_, names)| &names.marked)
        {
            let refuse = |why: String| file.source.refuse(marked.pragma.span.start, why);
            let name = marked
                .call()
                .and_then(|(call, _)| identifier(&call.node.callee.node))
                .ok_or_else(|| refuse(MISPLACED.into()))?;
            let name = &name.node.name;
            let (id, symbol) = program.find(index, name).filter(|(_, symbol)| symbol.body.is_some()).ok_or_else(|| {
                refuse(format!("{name} is no function that these files define: give covey cc all of the program's C files"))
            })?;
            follow(program, (id, symbol), name, &mut reached)?;
        }
    }
    Ok(reached)
}

fn follow<'a, 'p>(
    program: &'p Program<'a>,
    start: (SymbolId<'a>, &'p Symbol<'a>),
    marked: &str,
    reached: &mut BTreeSet<SymbolId<'a>>,
) -> Result<(), Refusal> {
    let mut waiting = vec![start];
    while let Some(((index, name), symbol)) = waiting.pop() {
        if !reached.insert((index, name)) {
            continue;
        }
        let (file, initial) = (
            &program.0[index],
            symbol.initializer.map(|it| Names::of_initializer(it, &program.0[index].types)),
        );
        let Some(names) = symbol.body.as_ref().map(|(_, names)| names).or(initial.as_ref()) else { continue };
        let who = if name == marked {
            format!("the marked function {name}")
        } else {
            format!("{name}, which the marked function {marked} uses,")
        };
        if let Some((offset, _)) =
            names.locals.iter().find(|(_, local)| local.is_static && local.kind.is_mutable())
        {
            return Err(file.source.refuse(
                *offset,
                format!("{who} has a static variable: make it const, or pass it as an argument"),
            ));
        }
        for (used, is_called) in &names.outer {
            let used_name = &used.node.name;
            let why = match program.find(index, used_name) {
                None if !is_called || used_name.starts_with("__builtin_") || used_name == MARKER => continue,
                Some((_, other)) if other.kind.is_mutable() => {
                    format!(
                        "touches the mutable global {used_name}: make it const, or pass it as an argument"
                    )
                }
                Some(found @ (_, other)) if other.body.is_some() || !other.kind.is_function() => {
                    waiting.push(found);
                    continue;
                }
                Some((_, Symbol { system_header: Some(header), .. })) if is_harmless(used_name, header) => {
                    continue;
                }
                Some((_, Symbol { system_header: Some(_), .. })) => {
                    format!(
                        "calls {used_name}, which may touch the program's global state, such as its files"
                    )
                }
                _ => format!(
                    "calls {used_name}, which these files do not define: give covey cc all of the program's C files"
                ),
            };
            return Err(file.source.refuse(used.span.start, format!("{who} {why}")));
        }
    }
    Ok(())
}
