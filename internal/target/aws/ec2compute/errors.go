package ec2compute

import (
	"fmt"
	"strings"

	"github.com/stint-run/stint/internal/port"
	"github.com/stint-run/stint/internal/target/aws/awserr"
)

const spotRoleFix = "aws iam create-service-linked-role --aws-service-name spot.amazonaws.com"

// codes holds EC2's definite answers. Any other, such as InternalError, leaves the outcome unknown.
var codes = map[string]error{
	"InsufficientInstanceCapacity":      port.ErrNoCapacity,
	"InsufficientCapacity":              port.ErrNoCapacity,
	"InsufficientHostCapacity":          port.ErrNoCapacity,
	"InsufficientVolumeCapacity":        port.ErrNoCapacity,
	"InsufficientFreeAddressesInSubnet": port.ErrNoCapacity,
	"InsufficientAddressCapacity":       port.ErrNoCapacity,
	"UnfulfillableCapacity":             port.ErrNoCapacity,
	"SpotMaxPriceTooLow":                port.ErrNoCapacity,

	"MaxSpotInstanceCountExceeded":  port.ErrQuota,
	"VcpuLimitExceeded":             port.ErrQuota,
	"InstanceLimitExceeded":         port.ErrQuota,
	"VolumeLimitExceeded":           port.ErrQuota,
	"MaxFleetCountExceeded":         port.ErrQuota,
	"MaxIOPSLimitExceeded":          port.ErrQuota,
	"NetworkInterfaceLimitExceeded": port.ErrQuota,
	// a new account's first launches in a region; it passes within hours
	"PendingVerification": port.ErrQuota,

	"Unsupported":               port.ErrNotOffered,
	"InvalidFleetConfiguration": port.ErrNotOffered,

	"RequestLimitExceeded":         port.ErrThrottled,
	"RequestResourceCountExceeded": port.ErrThrottled,
	"ThrottlingException":          port.ErrThrottled,

	"UnauthorizedOperation": port.ErrDenied,
	"AccessDeniedException": port.ErrDenied,
	"AuthFailure":           port.ErrDenied,
	"InvalidClientTokenId":  port.ErrDenied,
	"OptInRequired":         port.ErrDenied,
	"Blocked":               port.ErrDenied,
	"AuthFailure.ServiceLinkedRoleCreationNotPermitted": port.ErrDenied,

	"VPCIdNotSpecified":            port.ErrInvalid,
	"MissingParameter":             port.ErrInvalid,
	"MissingInput":                 port.ErrInvalid,
	"UnsupportedOperation":         port.ErrInvalid,
	"EncryptedVolumesNotSupported": port.ErrInvalid,
}

// stateReasons holds the ways in which an accepted launch fails.
var stateReasons = map[string]error{
	"Server.InsufficientInstanceCapacity": port.ErrNoCapacity,
	"Server.InternalError":                port.ErrNoCapacity,
	"Client.VolumeLimitExceeded":          port.ErrQuota,
	// Both mostly mean that the role may not use the disk's key.
	"Client.InternalError":              port.ErrDenied,
	"Client.InvalidKMSKey.InvalidState": port.ErrDenied,
	"Client.InvalidSnapshot.NotFound":   port.ErrInvalid,
}

// typed wraps an error of the SDK in the port's error for it, if it has one.
func typed(err error) error {
	code := awserr.Code(err)
	kind := codes[code]
	if kind == nil && strings.HasPrefix(code, "Invalid") {
		kind = port.ErrInvalid
	}
	if kind == nil {
		return err
	}
	// The encoded part takes a kilobyte, and a right of its own to read.
	words, _, _ := strings.Cut(awserr.Brief(err).Error(), " Encoded authorization failure message")
	if strings.Contains(code, "ServiceLinkedRole") {
		words += " Run: " + spotRoleFix
	}
	return fmt.Errorf("%w: %s", kind, words)
}
