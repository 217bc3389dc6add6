package agentapi

// CopierName is the name under which the agent starts its own program for a Copy.
const CopierName = "stint-copy"

// Copy is given to the copier on standard input, in gob, since names need not be UTF-8.
// The copier answers with CopyReports on standard output, in gob too. If it fails it exits with 1.
type Copy struct {
	Remote Remote
	// Path is where an input goes. To Publish, it is the folder that has the Files.
	Path    string
	Publish bool
	Files   []string
}

// CopyReport says how far a Copy has come. The copier sends one each second, and one when it fails.
type CopyReport struct {
	// Files counts those that are whole, and Bytes all that has arrived.
	Files int
	Bytes int64
	// TotalBytes is 0 while the size of the whole is unknown.
	TotalBytes int64
	// Retrying is the error that the copier is waiting out, if there is one.
	Retrying string
	// Failure is set in the last report of a Copy that failed.
	Failure string
}
