package agent

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// minMaskedPart keeps the braces of a secret in JSON from being masked everywhere.
	minMaskedPart = 8
	// minMaskedValue keeps a JSON secret's ordinary words, such as its type, from being masked everywhere.
	minMaskedValue = 16
)

// spellings returns the ways in which a secret and its parts are likely to be printed.
func spellings(secret string) (all []string) {
	for _, value := range append(jsonValues(secret), secret) {
		value = strings.TrimSpace(value)
		all = append(all, quotings(value)...)
		// Scripts also print a secret of many lines one by one, or joined by spaces.
		for line := range strings.Lines(value) {
			line = strings.TrimSpace(line)
			if len(line) >= minMaskedPart {
				all = append(all, quotings(line)...)
			}
		}
	}
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(all))),
		func(text string) bool { return text == "" })
}

var secretKey = regexp.MustCompile(`(?i)pass|pwd|secret|token|key|auth`)

// jsonValues returns the long texts in a secret that is JSON, and shorter ones whose keys say that they are secret.
func jsonValues(secret string) (values []string) {
	var walk func(key string, raw json.RawMessage)
	walk = func(key string, raw json.RawMessage) {
		var text string
		var list []json.RawMessage
		var object map[string]json.RawMessage
		switch {
		case json.Unmarshal(raw, &text) == nil:
			if len(text) >= minMaskedValue || len(text) >= minMaskedPart && secretKey.MatchString(key) {
				values = append(append(values, text, strings.Trim(string(raw), `"`)), jsonValues(text)...)
			}
		case json.Unmarshal(raw, &list) == nil:
			for _, item := range list {
				walk(key, item)
			}
		case json.Unmarshal(raw, &object) == nil:
			for name, field := range object {
				walk(name, field)
			}
		}
	}
	walk("", json.RawMessage(secret))
	return values
}

var (
	singleQuotes = regexp.MustCompile(`'+`)
	// These are the characters that bash puts a backslash before: within double quotes, and for printf %q.
	inDoubleQuotes = regexp.MustCompile("[\"$`\\\\]")
	unquoted       = regexp.MustCompile("[ !\"$&'()*,;<>?[\\\\\\]^`{|}]")
	tildePrefix    = regexp.MustCompile(`([:=])~`)
)

// quotings returns a text as it is, and as it stands between the quotes of shells and of JSON.
func quotings(text string) []string {
	backslashed := unquoted.ReplaceAllString(text, `\$0`)
	var inJSON strings.Builder
	encoder := json.NewEncoder(&inJSON)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // any text can be encoded
	return []string{
		text,
		// A quote at either end may be the shell's own, or be left out by it.
		strings.Trim(strings.ReplaceAll(text, `'`, `'\''`), `'`),         // bash: set -x, set
		strings.Trim(singleQuotes.ReplaceAllString(text, `'"$0"'`), `'`), // dash and BusyBox
		inDoubleQuotes.ReplaceAllString(text, `\$0`),                     // bash: export -p, declare -p
		backslashed,
		tildePrefix.ReplaceAllString(backslashed, `$1\~`),
		inDollarQuotes(text, unicode.IsPrint),
		inDollarQuotes(text, func(r rune) bool { return r < utf8.RuneSelf && unicode.IsPrint(r) }), // in the C locale
		inJSON.String()[1 : inJSON.Len()-len("\"\n")],
	}
}

var dollarEscapes = map[rune]string{
	'\a': `\a`, '\b': `\b`, '\x1b': `\E`, '\f': `\f`, '\n': `\n`, '\r': `\r`, '\t': `\t`, '\v': `\v`,
	'\\': `\\`, '\'': `\'`,
}

// inDollarQuotes returns a text as it stands in bash's $'...'.
func inDollarQuotes(text string, isPrintable func(rune) bool) string {
	var out []byte
	for _, r := range text {
		escape, named := dollarEscapes[r]
		switch {
		case named:
			out = append(out, escape...)
		case isPrintable(r):
			out = utf8.AppendRune(out, r)
		default:
			for _, b := range []byte(string(r)) {
				out = fmt.Appendf(out, `\%03o`, b)
			}
		}
	}
	return string(out)
}
