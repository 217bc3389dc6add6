package agentapi

// CopierName is the name under which the agent starts its own program for a Copy.
const CopierName = "stint-copy"

// Copy is given to the copier on standard input, in gob, since names need not be UTF-8.
// The copier answers with CopyReports on standard output, in gob too. If it fails it exits with 1.
type Copy struct {
	Remote Remote
	// Path is where an input is downloaded to. If Publish is set, it is the folder that holds the Files to upload.
	Path    string
	Publish bool
	Files   []string
}

// CopyReport says how far a Copy has come. The copier sends one each second, and one when it fails.
type CopyReport struct {
	// Files counts the complete files, and Bytes all bytes that have arrived.
	Files int
	Bytes int64
	// TotalBytes is 0 while the total size is unknown.
	TotalBytes int64
	// Retrying is the error after which the copier is retrying, if there is one.
	Retrying string
	// Failure is set in the last report of a Copy that failed.
	Failure string
}
