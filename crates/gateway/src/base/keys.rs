//! Validates and generates API keys and tokens.

/// Returns the key, trimmed. An error never quotes the key.
pub fn validate(key: &str) -> Result<String, &'static str> {
    match key.trim() {
        "" => Err("a key is empty"),
        key if key.contains([',', '"', '\'']) => Err("a key may hold no comma or quote"),
        key if key.chars().all(|c| c.is_ascii_graphic()) => Ok(key.to_owned()),
        _ => Err("a key may hold only visible ASCII characters, and no spaces"),
    }
}

/// 128 bits that nobody can guess, in hex.
pub fn generate() -> String {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("every kernel that we run on has getrandom");
    format!("{:032x}", u128::from_ne_bytes(bytes))
}

/// Stands for `text` in what is stored, and does not give it away. It is as long as a key from [`generate`].
pub fn digest(text: &str) -> String {
    blake3::Hash::from(blake3::derive_key("toolgate 2026-12 owner", text.as_bytes())).to_hex()[..32]
        .into()
}
