//! Which names say that their value is a secret.

const SECRET_WORDS: [&str; 12] = [
    "password",
    "passwd",
    "pwd",
    "secret",
    "token",
    "bearer",
    "apikey",
    "accesskey",
    "subscriptionkey",
    "authorization",
    "cookie",
    "signature",
];
/// These have one of the words, but hold no secret.
const HARMLESS: [&str; 3] = ["tokenurl", "pagetoken", "nexttoken"];

pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_lowercase().replace(['_', '-'], "");
    SECRET_WORDS.iter().any(|word| name.contains(word)) && !HARMLESS.iter().any(|word| name.contains(word))
}
