//! A vendor's library, loaded when it is first needed.

/// A struct of a library's functions, each with C's calling convention and a status as its result unless it states one.
macro_rules! foreign {
    ($name:ident { $($function:ident($($param:ty),*) $(-> $result:ty)?;)* }) => {
        #[allow(non_snake_case)]
        pub struct $name {
            $(pub $function: unsafe extern "C" fn($($param),*) -> foreign!(@result $($result)?),)*
            _library: libloading::Library,
        }

        impl $name {
            /// `symbol` gives the name under which the library has a function.
            fn load(path: &std::path::Path, symbol: fn(&str) -> String) -> upat_engine::Result<$name> {
                let failed = |error: libloading::Error| {
                    let cause = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
                    upat_engine::Error::new(format_args!("cannot load {}: {cause}", path.display()))
                };
                // SAFETY: this is the vendor's library, whose functions have these types. They live as long as it does.
                unsafe {
                    let library = libloading::Library::new(path).map_err(failed)?;
                    Ok($name { $($function: *library.get(symbol(stringify!($function)).as_bytes()).map_err(failed)?,)* _library: library })
                }
            }
        }
    };
    (@result) => { u32 };
    (@result $result:ty) => { $result };
}

pub(crate) use foreign;
