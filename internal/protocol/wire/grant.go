package wire

import "github.com/stint-run/stint/internal/port"

// Object names a manifest in the bucket, and what it must hash to.
type Object struct {
	Key    string `json:"key"`
	SHA256 string `json:"sha256"`
}

// MaxGrants is the most keys in one GrantRequest.
const MaxGrants = 64

// GrantRequest asks for one method, GET or PUT, on some keys.
type GrantRequest struct {
	Method string   `json:"method"`
	Keys   []string `json:"keys"`
	// Source, unless empty, is the task whose outputs an agent reads as an input. See agentapi.Source.
	Source string `json:"source,omitempty"`
}

// Grants answers a GrantRequest, in its order.
type Grants struct {
	Grants []port.Grant `json:"grants"`
}
