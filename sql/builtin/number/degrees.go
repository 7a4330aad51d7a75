package number

import (
	"math"

	"github.com/spandreldb/spandrel/sql/builtin/number/libm"
)

const degree = math.Pi / 180

// The functions in degrees scale each part of the first quadrant by its end, so that they are exact at 30, 45 and 60.
var (
	sin30, versine60              = libm.Sin(radians(30)), 1 - libm.Cos(radians(60))
	tan45                         = sinQuadrant(45) / cosQuadrant(45)
	asinHalf, acosHalf, atanOfOne = libm.Asin(0.5), libm.Acos(0.5), libm.Atan(1)
)

func radians(x float64) float64 { return x * degree }

func sinTo30(x float64) float64 { return libm.Sin(radians(x)) / sin30 / 2 }
func cosTo60(x float64) float64 { return 1 - (1-libm.Cos(radians(x)))/versine60/2 }

func sinQuadrant(x float64) float64 {
	if x <= 30 {
		return sinTo30(x)
	}
	return cosTo60(90 - x)
}

func cosQuadrant(x float64) float64 {
	if x <= 60 {
		return cosTo60(x)
	}
	return sinTo30(90 - x)
}

// sinCos returns the sine and the cosine of an angle in degrees.
func sinCos(x float64) (sin, cos float64) {
	sin, cos = 1, 1
	if x = math.Mod(x, 360); x < 0 {
		x, sin = -x, -sin
	}
	if x > 180 {
		x, sin = 360-x, -sin
	}
	if x > 90 {
		x, cos = 180-x, -cos
	}
	return sin * sinQuadrant(x), cos * cosQuadrant(x)
}

func sinDegrees(x float64) float64 { sin, _ := sinCos(x); return sin }
func cosDegrees(x float64) float64 { _, cos := sinCos(x); return cos }

// Adding zero turns a negative zero into a positive one.
func tanDegrees(x float64) float64 { sin, cos := sinCos(x); return sin/cos/tan45 + 0 }
func cotDegrees(x float64) float64 {
	sin, cos := sinCos(x)
	return cos/sin/(cosQuadrant(45)/sinQuadrant(45)) + 0
}

func asinDegrees(x float64) float64 {
	if math.Abs(x) <= 0.5 {
		return libm.Asin(x) / asinHalf * 30
	}
	return math.Copysign(90-libm.Acos(math.Abs(x))/acosHalf*60, x)
}

func acosDegrees(x float64) float64 {
	if x > 0.5 {
		return libm.Acos(x) / acosHalf * 60
	}
	return 90 - asinDegrees(x)
}

func inDegrees(angle float64) float64 { return angle / atanOfOne * 45 }
