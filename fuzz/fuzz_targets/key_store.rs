#![no_main]

use logchute::config::Secret;
use logchute::tls::Store;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let path = std::env::temp_dir().join(format!("logchute-fuzz-store-{}", std::process::id()));
    std::fs::write(&path, bytes).unwrap();
    for password in [None, Some(Secret("secret".into()))] {
        let store = Store::new(&path, password);
        drop((store.identity(), store.certificates()));
    }
    std::fs::remove_file(path).unwrap();
});
