package record

import (
	"bytes"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// keepUnknown returns changed, with the fields added that a newer release put in original.
// known is what this release writes for original if it changes nothing, so whatever known lacks is unknown to it.
// Unknown fields are kept at any depth, and go when the object that holds them does.
func keepUnknown(original, known, changed jsontext.Value) jsontext.Value {
	switch {
	case bytes.Equal(known, changed):
		return original
	case original.Kind() == '{' && changed.Kind() == '{':
		return keepUnknownInObject(original, known, changed)
	case original.Kind() == '[' && changed.Kind() == '[':
		return keepUnknownInList(original, known, changed)
	}
	return changed
}

type object map[string]jsontext.Value

// parse returns the zero value for JSON of another shape, or for none.
func parse[T object | []jsontext.Value](data jsontext.Value) (parsed T) {
	_ = json.Unmarshal(data, &parsed, jsonOptions)
	return parsed
}

func keepUnknownInObject(original, known, changed jsontext.Value) jsontext.Value {
	knownFields, merged := parse[object](known), parse[object](changed)
	for name, value := range parse[object](original) {
		newValue, isWritten := merged[name]
		knownValue, isKnown := knownFields[name]
		if isWritten {
			merged[name] = keepUnknown(value, knownValue, newValue)
		} else if !isKnown {
			merged[name] = value
		}
	}
	// The format stays first.
	ordered := struct {
		Format jsontext.Value `json:"format,omitzero"`
		Rest   object         `json:",embed"`
	}{merged["format"], merged}
	delete(merged, "format")
	return marshal(ordered)
}

// identities are the fields by which the elements of the stored lists are told apart.
var identities = []string{"launch", "number", "index", "id", "pool"}

// identity returns what tells an element from the others of its list.
// Without any of the identities, that is the whole element.
func identity(element jsontext.Value) string {
	fields := parse[object](element)
	for _, name := range identities {
		if value, has := fields[name]; has {
			return string(value)
		}
	}
	delete(fields, "count") // a ledger's element is a slot and its count
	if len(fields) == 0 {
		return string(element)
	}
	return string(marshal(fields))
}

func keepUnknownInList(original, known, changed jsontext.Value) jsontext.Value {
	originals, knowns := parse[[]jsontext.Value](original), parse[[]jsontext.Value](known)
	positions := map[string]int{}
	for i, element := range slices.Backward(knowns[:min(len(knowns), len(originals))]) {
		positions[identity(element)] = i
	}
	merged := parse[[]jsontext.Value](changed)
	for i, element := range merged {
		if at, found := positions[identity(element)]; found {
			merged[i] = keepUnknown(originals[at], knowns[at], element)
		}
	}
	return marshal(merged)
}

func marshal[T any](value T) jsontext.Value {
	data, err := json.Marshal(value, jsonOptions)
	if err != nil {
		panic(err) // it is made of JSON that has just been read
	}
	return data
}
